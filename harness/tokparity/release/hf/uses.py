"""What a folder says about the use of its model: its architecture, its pooling, and its multimodal processor."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.core.results import Place, Setting
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.folder import Folder
from tokparity.release.terms import Architecture, Medium, Pooling, Processor, Template, Vocabulary

_DECODER_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODER_SUFFIXES = ("ForMaskedLM", "Classification", "ForQuestionAnswering", "ForCTC")

_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

# By medium: how keys spell its name, the part of a processor that handles it, and the config of its encoder.
_SPELLINGS = {"image": "(?:image|img)", "audio": "audio", "video": "video"}
_PROCESSOR_PARTS = {"image": "image_processor", "audio": "feature_extractor", "video": "video_processor"}
_TOWERS = {"image": "vision_config", "audio": "audio_config"}
_EXTRA_TOKEN_SECTIONS = ("extra_special_tokens", "model_specific_special_tokens")
# These have a template in their code, borrow the tokenizer's, or leave the placeholder to their caller.
_BUILDING_PROMPTS = ("Qwen2AudioProcessor", "HunYuanVLProcessor", "VoxtralProcessor", "GraniteSpeechProcessor")
_DEEPEST_CONFIG = 4


def stated_architecture(folder: Folder) -> Architecture | None:
    """Read the architecture from the configs. Any sign of generating makes a decoder.

    That is the safe guess, since an encoder is excused from every check of stopping.
    """
    config = folder.json(hf.CONFIG)
    if config.get("is_encoder_decoder") or config.get("num_decoder_layers"):
        return "encoder-decoder"
    classes = _model_classes(config)
    if any(name.endswith(_DECODER_SUFFIXES) for name in classes) or folder.has(hf.GENERATION_CONFIG):
        return "decoder"
    if any(name.endswith(_ENCODER_SUFFIXES) for name in classes):
        return "encoder"
    return None


def looks_like_a_decoder(folder: Folder) -> bool:
    """Guess from the tokenizer, for a config.json that names no model class."""
    config = folder.json(hf.CONFIG)
    if not config or _model_classes(config):
        return False
    tokenizer = folder.json(hf.TOKENIZER)
    is_like_bert = pipeline.has_step(tokenizer, "post_processor", "BertProcessing", "RobertaProcessing")
    return pipeline.model_type(tokenizer) == "BPE" and not is_like_bert


def _model_classes(config: hf.Json) -> list[str]:
    return [*(config.get("architectures") or []), *(config.get("auto_map") or [])]


def read_pooling(folder: Folder) -> Pooling | None:
    """Read how sentence-transformers pools, from the config of the Pooling module that modules.json lists."""
    file = folder.pooling_file
    if not file or not folder.has(file):
        return None
    mode = folder.setting(file, "pooling_mode")
    if mode.stored:
        names = [mode.stored] if isinstance(mode.stored, str) else mode.stored
        modes = {name.lower(): mode for name in names}
    else:
        flags = {name: folder.setting(file, key) for key, name in _POOLING_FLAGS.items()}
        modes = {name: flag for name, flag in flags.items() if flag.stored}
    return Pooling(modes or {"mean": mode}, _takes_plain_text(folder))


def _takes_plain_text(folder: Folder) -> bool:
    """Tell whether sentence-transformers encodes a text as the tokenizer does by default."""
    first_module = next(iter(folder.json(hf.MODULES).values()))
    if not first_module["type"].startswith("sentence_transformers."):
        return False
    settings = folder.json(hf.SENTENCE_CONFIG)
    if "message" in (settings.get("modality_config") or ()):
        return False
    options = [*(settings.get("tokenizer_args") or ()), *(settings.get("processor_kwargs") or ())]
    return "add_bos_token" not in options and "add_eos_token" not in options


def read_processor(folder: Folder, vocabulary: Vocabulary, templates: list[Template]) -> Processor | None:
    """Read the processor of a model that takes pictures, video or sound."""
    # Text models keep a multimodal family's tokens and processor_class, so only a processor's own file counts.
    if not any(map(folder.has, hf.PROCESSOR_CONFIGS)):
        return None
    media = [medium for name in _SPELLINGS if (medium := _read_medium(folder, vocabulary, name))]
    if not media:
        return None
    media.sort(key=lambda medium: not medium.is_processed)
    place = _template_place(folder)
    template = next((copy for copy in templates if copy.place.file == place.file and copy.name == "default"), None)
    if template:
        extra_tokens = {str(token.place.key[-1]): token.stored for token in _named_tokens(folder, hf.TOKENIZER_CONFIG)}
        template = replace(template, tokens=extra_tokens | template.tokens)
    return Processor(template, place, tuple(media), _builds_prompts(folder))


def encoder_place(folder: Folder) -> Place | None:
    """Return where config.json describes an encoder of pictures or sound, which the model's class then builds."""
    config = folder.json(hf.CONFIG)
    if not any(name.endswith("ForConditionalGeneration") for name in _model_classes(config)):
        return None  # a class for text alone may keep its family's config
    return next((Place(hf.CONFIG, (key,)) for key in _TOWERS.values() if config.get(key)), None)


def _template_place(folder: Folder) -> Place:
    """Find where the processor takes its template from. It never looks in tokenizer_config.json."""
    if folder.json(hf.PROCESSOR_CONFIG).get("chat_template") is not None:
        return Place(hf.PROCESSOR_CONFIG, ("chat_template",))
    if folder.has(hf.TEMPLATE_JSON):
        return Place(hf.TEMPLATE_JSON, ("chat_template",))
    return Place(hf.TEMPLATE_FILE)


def _builds_prompts(folder: Folder) -> bool:
    configs = [folder.json(file) for file in (*hf.PROCESSOR_CONFIGS, hf.TOKENIZER_CONFIG, hf.CONFIG)]
    class_name = next((config["processor_class"] for config in configs if config.get("processor_class")), None)
    remote_classes: list[str] = []
    for config in configs:
        if isinstance(config.get("auto_map"), dict):
            remote_classes += config["auto_map"]
    if class_name in _BUILDING_PROMPTS or "AutoProcessor" in remote_classes:
        return True
    return not class_name and "AutoConfig" in remote_classes


def _read_medium(folder: Folder, vocabulary: Vocabulary, name: str) -> Medium | None:
    word = _SPELLINGS[name]
    # Most processors prefer the tokenizer's name for a token to their own.
    files = (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP, *hf.PROCESSOR_CONFIGS)
    tokens = [token for file in files for token in _named_tokens(folder, file)]
    config = folder.json(hf.CONFIG)
    numbers = sorted(_possible_ids(Place(hf.CONFIG), config), key=lambda setting: len(setting.place.key))

    ids = _with_key(numbers, f"{word}(?:_context|_placeholder)?_token_(?:id|index)")
    placeholders = _with_key(tokens, f"context_{word}_token") + _with_key(tokens, f"{word}_token")
    has_tower = name in _TOWERS and bool(config.get(_TOWERS[name]))
    is_named_without_config = bool(placeholders) and name in _TOWERS and not folder.has(hf.CONFIG)
    if not (ids or has_tower or is_named_without_config):
        return None

    patches = _with_key(tokens, f"(?:{word}_)?patch_token") if name == "image" else []
    opener_key = f"(?:bo{name[0]}|(?:start|begin)_(?:of_)?{word}|{word}_start)_token"
    openers = {setting.stored for setting in _with_key(tokens, opener_key)}
    for setting in _with_key(numbers, f"{opener_key}_(?:id|index)"):
        if setting.stored in vocabulary.tokens:
            openers.add(vocabulary.tokens[setting.stored])
    parts = {key.removesuffix("_type") for file in hf.PROCESSOR_CONFIGS for key in folder.json(file)}
    return Medium(
        name=name,
        ids=tuple(ids),
        placeholder=placeholders[0] if placeholders else None,
        patch=patches[0] if patches else None,
        openers=frozenset(openers),
        is_processed=_PROCESSOR_PARTS[name] in parts or bool(placeholders) or has_tower,
    )


def _with_key(settings: list[Setting], pattern: str) -> list[Setting]:
    return [setting for setting in settings if re.fullmatch(pattern, str(setting.place.key[-1]))]


def _named_tokens(folder: Folder, file: str) -> Iterator[Setting]:
    """Yield the `*_token` values of a config, with those in its sections of extra tokens."""
    config = folder.json(file)
    sections = {Place(file): config} | {Place(file, (key,)): config.get(key) for key in _EXTRA_TOKEN_SECTIONS}
    for place, section in sections.items():
        if isinstance(section, dict):
            for key, text in hf.named_tokens(section).items():
                yield Setting(place.child(key), text)


def _possible_ids(place: Place, section: hf.Json) -> Iterator[Setting]:
    """Yield the whole numbers of a config. A negative id is no token's: the model's own code splices it in."""
    for key, value in section.items():
        if isinstance(value, dict) and len(place.key) < _DEEPEST_CONFIG:
            yield from _possible_ids(place.child(key), value)
        elif type(value) is int and value >= 0:
            yield Setting(place.child(key), value)
