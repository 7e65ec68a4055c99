"""tokenizer.json."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Place
from tokparity.core.text import one_line, quote
from tokparity.release import effects
from tokparity.release.formats.base import Ids
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.added_tokens import listed_tokens
from tokparity.release.terms import Declaration, Purpose, Vocabulary, with_added_tokens

_MODEL = Place(hf.TOKENIZER, ("model",))
_SAVED = {"summary": "{effect} in engines that load {place.file} directly", "cause": "{place} is {stored|json}"}

ID_SHARED = Code(
    "token-id-shared", WARN, "model", "Two tokens of tokenizer.json have the same id.", values="id tokens"
).says(
    summary="an id can decode to the wrong text: two tokens have id {id}",
    cause="{place} gives {id} to {tokens}",
    fix="give each token the id that it was trained with",
    hurts="Users can see either token's text in a reply, and the model cannot tell the two apart.",
    advice="Give each token in model.vocab of tokenizer.json the id that it was trained with.",
)
TRUNCATION = Code("truncation-saved", WARN, "model", "tokenizer.json was saved with truncation on.").says(
    values="stored",
    hurts="Users of engines that load tokenizer.json directly lose part of a long prompt, with no error.",
    advice="Set truncation to null in tokenizer.json, unless its users rely on that limit. " + effects.FIX_FOLDER,
    **_SAVED,
)
PADDING = Code("padding-saved", WARN, "model", "tokenizer.json was saved with padding on.").says(
    values="stored",
    hurts="Users of engines that load tokenizer.json directly get pad tokens in their prompts, with no error.",
    advice="Set padding to null in tokenizer.json, unless its users rely on it. " + effects.FIX_FOLDER,
    **_SAVED,
)
DROPOUT = Code(
    "dropout-saved", WARN, "model", "tokenizer.json was saved with BPE dropout on, which skips merges at random."
).says(
    values="stored",
    hurts="Users of engines that load tokenizer.json directly get other ids for the same prompt each time.",
    advice="Set model.dropout to null in tokenizer.json. " + effects.FIX_FOLDER,
    **_SAVED,
)
REMOVES_SPACES = Code("decoding-removes-spaces", WARN, "model", "Decoding drops spaces before punctuation.").says(
    summary='decoding in transformers turns "a != b" into "a!= b" (for BPE, only before version 5)',
    cause="{place} is {stored|json}, which drops spaces before punctuation",
    values="stored",
    hurts="Users see altered replies where spacing matters, as in code.",
    advice="Set clean_up_tokenization_spaces to false in tokenizer_config.json, "
    "or tokenizer.ggml.clean_spaces in a GGUF. `tokparity fix` does that in a copy.",
)
FLAG_CONTRADICTS = Code(
    "wrapping-flag-contradicts",
    WARN,
    "model",
    "`add_bos_token` or `add_eos_token` contradicts the post-processor of tokenizer.json.",
).says(
    summary="prompts get {role|upper} in some engines and not in others: add_{role}_token contradicts tokenizer.json",
    cause="{place} is {stored|json}, and the post_processor of tokenizer.json adds {added}",
    fix="set {place.field} to {to|literal} in {place.file}, or change the post_processor if the flag is right",
    values="stored added",
    hurts="Users of GGUF converters and transformers 4, which obey the flag, "
    "get other ids than users of tokenizers and transformers 5.",
    advice="Make the flag in tokenizer_config.json and the post_processor of tokenizer.json both say what the model "
    "was trained with.",
)
WRONG_ID = Code("post-processor-wrong", FAIL, "model", "The post-processor adds a wrong id, or one token twice.").says(
    summary="every prompt gets a wrong special token: the post-processor of {place.file} adds a wrong id",
    cause="{place} is {token} for {text|quoted}",
    values="token text",
    hurts="Everyone who encodes with special tokens added: each prompt starts or ends wrongly, with no error.",
    advice="Make the post_processor of tokenizer.json add each token once, with the id that it has in the vocabulary.",
)
NO_SUCH_TOKEN = WRONG_ID.says(fix="make it add each token once, and only tokens of the vocabulary")
ADDED_TWICE = NO_SUCH_TOKEN.says(
    case="twice",
    summary="every prompt gets a special token twice, from the post-processor of {place.file}",
    cause="{place} adds {added}: one token twice",
    values="added",
)


class TokenizerJson(InFolder):
    rank = 0
    readers = ("tokenizers",)
    absence = "the folder has no tokenizer.json"

    def find(self) -> str | None:
        return hf.TOKENIZER if self.release.folder and self.folder.has(hf.TOKENIZER) else None

    @property
    def content(self) -> hf.Json:
        return self.folder.json(hf.TOKENIZER)

    @property
    def _model(self) -> Any:
        return self.content.get("model", {})

    def vocabulary(self) -> Vocabulary | None:
        if not self.content:
            return None
        if isinstance(stored := self._model["vocab"], dict):
            tokens = {token_id: text for text, token_id in stored.items()}
        else:
            tokens = {token_id: str(entry[0]) for token_id, entry in enumerate(stored) if entry}
        return with_added_tokens(hf.TOKENIZER, tokens, listed_tokens(self.folder)[hf.TOKENIZER])

    def declarations(self) -> Iterator[Declaration]:
        ids, tokens = self.release.vocabulary.ids, self.release.vocabulary.tokens
        if text := hf.token_text(self._model.get("unk_token")):
            yield Declaration("unk", _MODEL.child("unk_token"), Purpose.TOKENIZER, ids.get(text), text, by_text=True)
        if isinstance(unknown := self._model.get("unk_id"), int):
            yield Declaration("unk", _MODEL.child("unk_id"), Purpose.TOKENIZER, unknown, tokens.get(unknown))

    def has_byte_fallback(self) -> bool:
        return bool(self._model.get("byte_fallback"))

    def ranking(self) -> list[Any]:
        stored = self._model.get("vocab")
        return [f"{entry[-1]:.5g}" for entry in stored] if isinstance(stored, list) else pipeline.merges(self.content)

    def defects(self) -> Iterator[Fault]:
        if isinstance(stored := self._model.get("vocab"), dict) and len(set(stored.values())) < len(stored):
            ((token_id, _),) = Counter(stored.values()).most_common(1)
            names = " and ".join(quote(text) for text, own in stored.items() if own == token_id)
            yield ID_SHARED.at(_MODEL.child("vocab"), id=token_id, tokens=one_line(names))

    def harmful_settings(self) -> Iterator[Fault]:
        yield from training_settings(self.folder)
        # transformers 5 ignores the flag on BPE, so only the file shows what transformers 4 would do.
        cleans_up = self.folder.json(hf.TOKENIZER_CONFIG).get(hf.CLEANUP)
        if cleans_up and self.content and pipeline.model_type(self.content) == "BPE":
            yield cleanup_finding(self.folder)

    def bos_eos_faults(self, added: Callable[[], tuple[Ids, Ids]]) -> Iterator[Fault]:
        # Converters and transformers 4 obey the flags, while tokenizers and transformers 5 obey the post-processor.
        release, vocabulary, (before, after) = self.release, self.release.vocabulary, added()
        for role, ids in (("bos", before), ("eos", after)):
            flag, adds = self.setting(hf.TOKENIZER_CONFIG, f"add_{role}_token"), release.role_id(role) in ids
            if flag.stored is (not adds) and role in release.roles and not (flag.stored and ids):
                found = FLAG_CONTRADICTS.at(
                    flag.place, role=role, stored=not adds, added=vocabulary.sample(ids), to=adds
                )
                # An embedding model may pool the very token that only the flag adds.
                yield found.but(edits=()) if flag.stored and self.folder.pooling_file else found
        # Every engine follows the post-processor, so they agree with each other even when it is wrong.
        for place, text, token_id in self._post_processor_tokens():
            if vocabulary.tokens.get(token_id) != text and token_id in (*before, *after):
                code, fix = (WRONG_ID, {"to": vocabulary.ids[text]}) if text in vocabulary.ids else (NO_SUCH_TOKEN, {})
                yield code.at(place, token=vocabulary.token(token_id), text=text, **fix)
        for ids in (before, after):
            if len(set(ids)) < len(ids):
                yield ADDED_TWICE.at(self.bos_eos_place("bos"), added=vocabulary.sample(ids))

    def _post_processor_tokens(self) -> Iterator[tuple[Place, str, int]]:
        for step in pipeline.steps(self.content, "post_processor"):
            for name, record in (step.settings.get("special_tokens") or {}).items():
                for at, (text, token_id) in enumerate(zip(record["tokens"], record["ids"], strict=False)):
                    # Else only the label is stale, and no engine goes by that.
                    if self.release.vocabulary.ids.get(name) != token_id:
                        yield step.place.child("special_tokens", name, "ids", at), text, token_id
            for key in ("cls", "sep"):
                if key in step.settings:
                    yield step.place.child(key, 1), step.settings[key][0], step.settings[key][1]


def training_settings(folder: hf.Folder) -> Iterator[Fault]:
    """What a training script leaves in the file."""
    tokenizer = folder.json(hf.TOKENIZER)
    for code, key, stored, effect in (
        (TRUNCATION, ("truncation",), tokenizer.get("truncation"), "long prompts are cut short"),
        (PADDING, ("padding",), tokenizer.get("padding"), "prompts are padded"),
        (DROPOUT, ("model", "dropout"), tokenizer.get("model", {}).get("dropout"), "prompts get other ids at random"),
    ):
        if stored:
            yield code.at(Place(hf.TOKENIZER, key), stored=stored, effect=effect, to=None)


def cleanup_finding(folder: hf.Folder) -> Fault:
    flag = folder.setting(hf.TOKENIZER_CONFIG, hf.CLEANUP)
    return REMOVES_SPACES.at(flag.place, stored=flag.stored, to=False)
