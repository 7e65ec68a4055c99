"""What can be seen to be wrong with the config and tokenizer files of a folder."""

import re
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import ClassVar

from tokparity.causes.saved_settings import cleanup_fault, training_settings
from tokparity.causes.token_lists import ChatTokenMissing
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, BlockedError, Fault, Fix, Sample
from tokparity.core.results import Place, Token
from tokparity.core.text import as_stored, one_line, quote
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.release.formats import TokenizerJson
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.native_formats import MistralFile
from tokparity.release.release import Release

# What mistral-common writes in a chat of a system message, a question and a reply, by the first version that does.
_MISTRAL_CHAT_TOKENS = {1: ("<s>", "</s>"), 2: ("[INST]", "[/INST]"), 7: ("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]")}
_COPY_FROM_BASE = "copy it from the model that this one was made from"


class ConfigIncomplete(Fault, code="config-incomplete", grade=WARN):
    """config.json, or a key that engines need, is absent."""

    hurts = "Whoever loads or converts the model gets an error."
    advice = (
        "Copy the file or the key from the model that this one was made from. "
        "vocab_size must be the number of rows that the embeddings have now."
    )
    effects_by_key: ClassVar[dict[str, str]] = {
        "": "no engine can load the weights: config.json is missing",  # no key stands for the whole file
        "model_type": "transformers cannot load the model: config.json has no model_type",
        "architectures": "ExLlamaV2 and llama.cpp's converter refuse the model: config.json has no architectures",
        "vocab_size": "the weights may not load in transformers: config.json has no vocab_size, so it takes a default",
    }

    def summary(self) -> str:
        return self.effects_by_key[self.place.field]

    def cause(self) -> str:
        return f"{self.place} is absent"

    def proposed_fix(self) -> Fix:
        return Fix(_COPY_FROM_BASE)


class NeedsTransformers5(Fault, code="needs-transformers-5", grade=NOTE):
    """transformers 4 cannot load the tokenizer."""

    hurts = "Users who still have transformers 4 get an error when loading the tokenizer."
    advice = (
        "To support them, set tokenizer_class to PreTrainedTokenizerFast in tokenizer_config.json, "
        "and rename a list under extra_special_tokens to additional_special_tokens."
    )

    tokenizer_class: str | None = None  # None where the fault is a list under extra_special_tokens

    def summary(self) -> str:
        return "the tokenizer needs transformers 5, which affects only users who still have version 4"

    def cause(self) -> str:
        return f"{self.place} is {self.tokenizer_class or 'a list'}, which only transformers 5 reads"

    def proposed_fix(self) -> Fix:
        change = f"set it to {hf.PLAIN_CLASS}" if self.tokenizer_class else "rename it to additional_special_tokens"
        return Fix(f"if your users have version 4, {change}")


class VocabSizeDiffers(Fault, code="vocab-size-differs", grade=FAIL):
    """The number of embedding rows differs from vocab_size, or from the number of the GGUF's tokens."""

    hurts = "Whoever loads the weights gets a size mismatch, unless the architecture pads its embeddings on purpose."
    advice = "Set vocab_size in config.json to the number of rows that the embeddings have, and convert any GGUF again."

    rows: int


class RowsDifferFromConfig(VocabSizeDiffers):
    stored: int
    tensor: Place

    def summary(self) -> str:
        return f"the weights may not load: vocab_size is {self.stored:,}, and the embeddings have {self.rows:,} rows"

    def cause(self) -> str:
        return f"{self.place} is {self.stored:,}, and {self.tensor} has {self.rows:,} rows"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.rows)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "tensor": self.tensor, "rows": self.rows}


class PoolingConfigMissing(Fault, code="pooling-config-missing", grade=FAIL):
    """sentence-transformers cannot load the model: the config of its Pooling module is missing."""

    hurts = "Every user of sentence-transformers gets an error when loading the model."
    advice = "Copy the Pooling module's folder, usually 1_Pooling, from the model that this one was made from."

    def summary(self) -> str:
        return "sentence-transformers cannot load the model: the config of its Pooling module is missing"

    def cause(self) -> str:
        return f"modules.json lists a Pooling module, and {self.place} is absent"

    def proposed_fix(self) -> Fix:
        return Fix(_COPY_FROM_BASE)


class TokenIdShared(Fault, code="token-id-shared", grade=WARN):
    """Two tokens of tokenizer.json have the same id."""

    hurts = "Users can see either token's text in a reply, and the model cannot tell the two apart."
    advice = "Give each token in model.vocab of tokenizer.json the id that it was trained with."

    token_id: int
    texts: tuple[str, ...]

    def summary(self) -> str:
        return f"an id can decode to the wrong text: two tokens have id {self.token_id}"

    def cause(self) -> str:
        return f"{self.place} gives {self.token_id} to {self._quoted_texts()}"

    def proposed_fix(self) -> Fix:
        return Fix("give each token the id that it was trained with")

    def values(self) -> dict[str, object]:
        return {"id": self.token_id, "tokens": self._quoted_texts()}

    def _quoted_texts(self) -> str:
        return one_line(" and ".join(map(quote, self.texts)))


class AddTokenFlagContradicts(Fault, code="wrapping-flag-contradicts", grade=WARN):
    """`add_bos_token` or `add_eos_token` contradicts the post-processor of tokenizer.json."""

    hurts = (
        "Users of GGUF converters and transformers 4, which obey the flag, "
        "get other ids than users of tokenizers and transformers 5."
    )
    advice = (
        "Make the flag in tokenizer_config.json and the post_processor of tokenizer.json both say what the model "
        "was trained with."
    )

    role: str
    stored: bool
    added: Sample  # what the post-processor adds on that side
    may_be_pooled: bool  # an embedding model's pooling may need the token that the flag adds, so no edit is offered

    def summary(self) -> str:
        return (
            f"prompts get {self.role.upper()} in some engines and not in others: "
            f"add_{self.role}_token contradicts tokenizer.json"
        )

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, and the post_processor of tokenizer.json adds {self.added}"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, not self.stored)
        edits = () if self.may_be_pooled else fix.edits
        return Fix(f"{fix.text}, or change the post_processor if the flag is right", edits)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "added": self.added}


class PostProcessorWrong(Fault, code="post-processor-wrong", grade=FAIL):
    """The post-processor adds a wrong id, or one token twice."""

    hurts = "Everyone who encodes with special tokens added: each prompt starts or ends wrongly, with no error."
    advice = "Make the post_processor of tokenizer.json add each token once, with the id that it has in the vocabulary."

    def proposed_fix(self) -> Fix:
        return Fix("make it add each token once, and only tokens of the vocabulary")


class PostProcessorAddsWrongId(PostProcessorWrong):
    token: Token | None
    text: str
    expected_id: int | None  # None if the vocabulary has no token with that text

    def summary(self) -> str:
        return f"every prompt gets a wrong special token: the post-processor of {self.place.file} adds a wrong id"

    def cause(self) -> str:
        return f"{self.place} is {self.token} for {quote(self.text)}"

    def proposed_fix(self) -> Fix:
        return super().proposed_fix() if self.expected_id is None else Fix.setting(self.place, self.expected_id)

    def values(self) -> dict[str, object]:
        return {"token": self.token, "text": self.text}


class PostProcessorAddsTwice(PostProcessorWrong):
    added: Sample

    def summary(self) -> str:
        return f"every prompt gets a special token twice, from the post-processor of {self.place.file}"

    def cause(self) -> str:
        return f"{self.place} adds {self.added}: one token twice"

    def values(self) -> dict[str, object]:
        return {"case": "twice", "added": self.added}


class VersionLacksChatTokens(ChatTokenMissing):
    version: str
    texts: Sample

    def summary(self) -> str:
        return f"chats do not work in mistral-common: {self.place} lacks a special token that they need"

    def cause(self) -> str:
        return (
            f"{self.place} is of version {self.version}, whose chats need {self.texts.quoted()}, "
            "and has no such special token"
        )

    def values(self) -> dict[str, object]:
        return {"version": self.version, "texts": self.texts}


def config_faults(release: Release) -> Iterator[Fault]:
    """Find what the config files have that transformers 4 refuses, and what they lack that engines need."""
    folder = release.require_folder()
    if folder.problems:
        return
    tokenizer_class = folder.setting(hf.TOKENIZER_CONFIG, "tokenizer_class")
    if tokenizer_class.stored in ("TokenizersBackend", "SentencePieceBackend", "PythonBackend"):
        yield NeedsTransformers5(place=tokenizer_class.place, tokenizer_class=tokenizer_class.stored)
    extra_tokens = folder.setting(hf.TOKENIZER_CONFIG, "extra_special_tokens")
    if isinstance(extra_tokens.stored, list):
        yield NeedsTransformers5(place=extra_tokens.place)

    # A folder of tokenizer files alone needs no config.json. Any other needs the keys that later checks go by.
    config = folder.json(hf.CONFIG)
    place = Place(hf.CONFIG)
    if not folder.has(hf.CONFIG) and release.has_weights:
        yield ConfigIncomplete(place=place)
    elif config.get("architectures") and not config.get("model_type") and not config.get("auto_map"):
        yield ConfigIncomplete(place=place.child("model_type"))
    elif config.get("model_type") and not config.get("architectures") and release.architecture == "decoder":
        yield ConfigIncomplete(place=place.child("architectures"))
    elif config.get("model_type") and release.has_weights and not _may_give_vocab_size(config):
        yield ConfigIncomplete(place=place.child("vocab_size"))


def _may_give_vocab_size(config: hf.Json) -> bool:
    """Allow for architectures with another name for it, and for composite models whose parts leave defaults out."""
    for key, value in config.items():
        is_part = isinstance(value, dict) and key.endswith(("_config", "coder"))  # encoder or decoder
        if is_part or "vocab" in key or key == "n_words":
            return True
    return False


def stated_row_faults(release: Release) -> Iterator[Fault]:
    """Compare the vocab_size of config.json with the rows of the embeddings, if the release has both."""
    stated = release.stated_rows
    if not release.folder or stated is None or not release.known_matrices:
        return
    matrix = release.known_matrices[0]
    if matrix.rows != stated:
        is_padded = matrix.rows > stated >= release.vocabulary.size  # a few architectures do that on purpose
        yield RowsDifferFromConfig(
            place=release.folder.size_place,
            grade=WARN if is_padded else FAIL,
            stored=stated,
            tensor=matrix.place,
            rows=matrix.rows,
        )


def require_pooling_config(release: Release) -> None:
    """Raise if modules.json lists a Pooling module whose config is absent."""
    file = release.folder.pooling_file if release.folder else None
    if not file or release.require_folder().has(file):
        return
    is_from_the_hub = release.revision is not None
    if is_from_the_hub and not fnmatchcase(file, hf.POOLING_CONFIGS):
        raise UnavailableError(f"{file} is not among the files that are downloaded: check a copy of the repository")
    raise BlockedError(PoolingConfigMissing(place=Place(file)))


def shared_id_faults(tokenizer: TokenizerJson) -> Iterator[Fault]:
    vocab = tokenizer.content.get("model", {}).get("vocab")
    if isinstance(vocab, dict) and len(set(vocab.values())) < len(vocab):
        ((shared_id, _),) = Counter(vocab.values()).most_common(1)
        texts = tuple(text for text, token_id in vocab.items() if token_id == shared_id)
        yield TokenIdShared(place=Place(hf.TOKENIZER, ("model", "vocab")), token_id=shared_id, texts=texts)


def harmful_settings(release: Release) -> Iterator[Fault]:
    """Find saved truncation, padding, dropout and clean-up, which change text in some engines and not in others."""
    folder = release.require_folder()
    yield from training_settings(folder)
    # transformers 5 ignores clean_up_tokenization_spaces on BPE, so only the file shows what transformers 4 would do.
    tokenizer = folder.json(hf.TOKENIZER)
    if folder.json(hf.TOKENIZER_CONFIG).get(hf.CLEANUP) and tokenizer and pipeline.model_type(tokenizer) == "BPE":
        yield cleanup_fault(folder)


def post_processor_faults(model: Model) -> Iterator[Fault]:
    """Compare what the post-processor of tokenizer.json adds with the config's flags, and with the vocabulary."""
    release = model.release
    tokenizer = release.source
    if not isinstance(tokenizer, TokenizerJson):
        raise InapplicableError("the folder has no tokenizer.json")
    vocabulary = release.vocabulary
    before, after = expected_bos_eos(model)  # the ids that tokenizer.json really adds around a text
    # Converters and transformers 4 obey the flags, while tokenizers and transformers 5 obey the post-processor.
    for role, ids in (("bos", before), ("eos", after)):
        flag = tokenizer.folder.setting(hf.TOKENIZER_CONFIG, f"add_{role}_token")
        only_flag_adds = flag.stored is True and not ids
        only_processor_adds = flag.stored is False and release.role_id(role) in ids
        if role in release.roles and (only_flag_adds or only_processor_adds):
            yield AddTokenFlagContradicts(
                place=flag.place,
                role=role,
                stored=flag.stored,
                added=vocabulary.sample(ids),
                may_be_pooled=only_flag_adds and bool(tokenizer.folder.pooling_file),
            )
    # Every engine follows the post-processor, so they agree with each other even when it is wrong.
    for place, text, token_id in _post_processor_tokens(tokenizer.content, vocabulary.ids):
        if token_id in (*before, *after) and vocabulary.tokens.get(token_id) != text:
            token = vocabulary.token(token_id)
            yield PostProcessorAddsWrongId(place=place, token=token, text=text, expected_id=vocabulary.ids.get(text))
    for ids in (before, after):
        if len(set(ids)) < len(ids):
            yield PostProcessorAddsTwice(place=Place(hf.TOKENIZER, ("post_processor",)), added=vocabulary.sample(ids))


def _post_processor_tokens(tokenizer: hf.Json, ids: dict[str, int]) -> Iterator[tuple[Place, str, int]]:
    """Yield the place of each id that the post-processor holds, with the text that it gives for it and that id."""
    for step in pipeline.steps(tokenizer, "post_processor"):
        for name, record in (step.settings.get("special_tokens") or {}).items():
            for index, (text, token_id) in enumerate(zip(record["tokens"], record["ids"], strict=False)):
                # If the record's name has this id, the id is right. No engine reads the texts in "tokens".
                if ids.get(name) != token_id:
                    yield step.place.child("special_tokens", name, "ids", index), text, token_id
        for key in ("cls", "sep"):
            if key in step.settings:
                yield step.place.child(key, 1), step.settings[key][0], step.settings[key][1]


def built_in_chat_faults(release: Release) -> list[Fault] | None:
    """Check the special tokens of a release whose library builds chats with no template. Returns None for others."""
    files = release.source
    if not isinstance(files, MistralFile) or not (number := re.match(r"v([0-9]{1,4})", files.version)):
        return None
    needed = [text for since, texts in _MISTRAL_CHAT_TOKENS.items() if since <= int(number[1]) for text in texts]
    missing = [text for text in needed if text not in files.special_tokens.values()]
    if not missing:
        return []
    return [VersionLacksChatTokens(place=Place(files.file), version=files.version, texts=Sample.of(missing))]
