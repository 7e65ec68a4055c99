"""What the files of a folder tell transformers' multimodal processors."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.core.results import Place, Setting
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.terms import Template, Vocabulary
from tokparity.release.uses import Medium, Processor

_SPELLINGS = {"image": "(?:image|img)", "audio": "audio", "video": "video"}
_PARTS = {"image": "image_processor", "audio": "feature_extractor", "video": "video_processor"}
_TOWERS = {"image": "vision_config", "audio": "audio_config"}
_EXTRA_TOKENS = ("extra_special_tokens", "model_specific_special_tokens")
# These have a template in their code, borrow the tokenizer's, or leave the placeholder to their caller.
_BUILDING_PROMPTS = ("Qwen2AudioProcessor", "HunYuanVLProcessor", "VoxtralProcessor", "GraniteSpeechProcessor")
_DEEPEST = 4


def read_processor(folder: Folder, vocabulary: Vocabulary, templates: list[Template]) -> Processor | None:
    """Text models keep a multimodal family's tokens and processor_class, so it takes a processor's own file."""
    if not any(map(folder.has, hf.PROCESSOR_CONFIGS)):
        return None
    media = list(filter(None, (_medium(folder, vocabulary, name) for name in _SPELLINGS)))
    if not media:
        return None
    place = _template_place(folder)
    template = next((item for item in templates if (item.place.file, item.name) == (place.file, "default")), None)
    if template:
        extra = {str(item.place.key[-1]): item.stored for item in _named_tokens(folder, hf.TOKENIZER_CONFIG)}
        template = replace(template, tokens=extra | template.tokens)
    media.sort(key=lambda medium: not medium.is_processed)
    return Processor(template, place, tuple(media), _builds_prompts(folder))


def _template_place(folder: Folder) -> Place:
    """The first of these hides the others. None of them is tokenizer_config.json."""
    if folder.json(hf.PROCESSOR_CONFIG).get("chat_template") is not None:
        return Place(hf.PROCESSOR_CONFIG, ("chat_template",))
    return Place(hf.TEMPLATE_JSON, ("chat_template",)) if folder.has(hf.TEMPLATE_JSON) else Place(hf.TEMPLATE_FILE)


def _builds_prompts(folder: Folder) -> bool:
    configs = [folder.json(file) for file in (*hf.PROCESSOR_CONFIGS, hf.TOKENIZER_CONFIG, hf.CONFIG)]
    name = next((config["processor_class"] for config in configs if config.get("processor_class")), None)
    classes = [key for config in configs if isinstance(config.get("auto_map"), dict) for key in config["auto_map"]]
    return name in _BUILDING_PROMPTS or "AutoProcessor" in classes or (not name and "AutoConfig" in classes)


def _medium(folder: Folder, vocabulary: Vocabulary, name: str) -> Medium | None:
    word = _SPELLINGS[name]
    # Most processors prefer the tokenizer's name for a token to their own.
    files = (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP, *hf.PROCESSOR_CONFIGS)
    named = [item for file in files for item in _named_tokens(folder, file)]
    numbers = sorted(_numbers(Place(hf.CONFIG), folder.json(hf.CONFIG)), key=lambda item: len(item.place.key))
    ids = _with_key(numbers, f"{word}(?:_context|_placeholder)?_token_(?:id|index)")
    placeholders = _with_key(named, f"context_{word}_token") + _with_key(named, f"{word}_token")
    has_tower = name in _TOWERS and bool(folder.json(hf.CONFIG).get(_TOWERS[name]))
    if not (ids or has_tower or (placeholders and name in _TOWERS and not folder.has(hf.CONFIG))):
        return None
    patches = _with_key(named, f"(?:{word}_)?patch_token") if name == "image" else []
    opener = f"(?:bo{name[0]}|(?:start|begin)_(?:of_)?{word}|{word}_start)_token"
    openers = {item.stored for item in _with_key(named, opener)}
    openers |= {vocabulary.tokens.get(item.stored) for item in _with_key(numbers, f"{opener}_(?:id|index)")} - {None}
    keys = {key.removesuffix("_type") for file in hf.PROCESSOR_CONFIGS for key in folder.json(file)}
    is_processed = _PARTS[name] in keys or bool(placeholders) or (name == "image" and has_tower)
    placeholder, patch = next(iter(placeholders), None), next(iter(patches), None)
    return Medium(name, tuple(ids), placeholder, patch, frozenset(openers), is_processed)


def _with_key(settings: list[Setting], pattern: str) -> list[Setting]:
    return [item for item in settings if re.fullmatch(pattern, str(item.place.key[-1]))]


def _named_tokens(folder: Folder, file: str) -> Iterator[Setting]:
    config = folder.json(file)
    for place, section in ((Place(file), config), *((Place(file, (key,)), config.get(key)) for key in _EXTRA_TOKENS)):
        if isinstance(section, dict):
            yield from (Setting(place.child(key), text) for key, text in hf.named_tokens(section).items())


def _numbers(place: Place, section: hf.Json) -> Iterator[Setting]:
    """A negative id is no token's: the model's own code splices it in."""
    for key, value in section.items():
        if isinstance(value, dict) and len(place.key) < _DEEPEST:
            yield from _numbers(place.child(key), value)
        elif type(value) is int and value >= 0:
            yield Setting(place.child(key), value)
