"""The formats that their publishers' own libraries read: Mistral's two, and the rank file of tiktoken."""

import ast
import base64
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from tokparity.core import unreadable
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN
from tokparity.core.results import Place
from tokparity.release.formats import FolderFormat, SentencePieceModel
from tokparity.release.gguf.splits import GPT2
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.added_tokens import listed_tokens
from tokparity.release.hf.folder import Folder, Json
from tokparity.release.terms import AddedToken, Declaration, Purpose, Vocabulary, in_letters, with_added_tokens

# mistral-common knows these by name, and ends every reply with the second.
_MISTRAL_ROLES = {"bos": "<s>", "eos": "</s>"}
# The names that it gives the special tokens of a tekken.json that lists none.
_DEFAULT_SPECIAL_TOKENS = (
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]",
    "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
)  # fmt: skip
_RESERVED_BLOCK = 256  # a config may leave out the special tokens that come first, but hardly more than these


@dataclass(frozen=True)
class SplitPattern:
    """The regular expression that splits text before its bytes are merged."""

    place: Place
    text: str


class VersionedModel(SentencePieceModel):
    """Mistral's SentencePiece model, whose file name ends in a version."""

    rank = 2  # a plain tokenizer.model beside it stays the reference
    readers = ("mistral-common", "sentencepiece")
    stands_alone = True
    reader_wraps = True
    reader_finds_special_tokens = False
    lists_special_tokens = True

    @property
    def version(self) -> str:
        return self.file.rpartition(".")[2]

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        return {token.id: token.text for token in self._added_tokens() if token.special}

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        by_name = _roles_by_name(self.folder, self.file, self.special_tokens.values(), vocabulary)
        trained = super().declarations(vocabulary)
        return by_name + [declaration for declaration in trained if declaration.role not in _MISTRAL_ROLES]


class Tekken(FolderFormat):
    """Mistral's tekken.json. Its special tokens come first, and then bytes that merge in the order of their ids."""

    readers: tuple[str, ...] = ("mistral-common",)
    stands_alone = True
    reader_wraps = True
    reader_finds_special_tokens = False
    file: str = hf.TEKKEN

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        if folder.has(hf.CONFIG) or folder.has(hf.TOKENIZER_CONFIG):  # transformers needs one of them
            self.readers += ("hf",)

    @property
    def version(self) -> str:
        return str(self._config.get("version", ""))

    @property
    def lists_special_tokens(self) -> bool:
        """Whether the file names its special tokens. If not, they have mistral-common's default names."""
        return self._content.get("special_tokens") is not None

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        if self.lists_special_tokens:
            names = {entry["rank"]: entry["token_str"] for entry in self._content["special_tokens"]}
        else:
            names = dict(enumerate(_DEFAULT_SPECIAL_TOKENS))
        ids = range(self._config.get("default_num_special_tokens", 0))
        return {token_id: names.get(token_id, f"<SPECIAL_{token_id}>") for token_id in ids}

    @cached_property
    def ordinary_tokens(self) -> dict[int, str]:
        """The tokens after the special ones, in byte letters. The file may hold more than the model uses."""
        if not self._config:
            return {}
        ids = range(self._config["default_num_special_tokens"], self._config["default_vocab_size"])
        entries = zip(ids, self._content["vocab"], strict=False)
        return {token_id: in_letters(base64.b64decode(entry["token_bytes"])) for token_id, entry in entries}

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if not self._config:
            return None
        special_tokens = [AddedToken(token_id, text) for token_id, text in self.special_tokens.items()]
        return with_added_tokens(hf.TEKKEN, self.ordinary_tokens, special_tokens)

    def pattern(self) -> SplitPattern:
        return SplitPattern(Place(hf.TEKKEN, ("config", "pattern")), self._config["pattern"])

    def truncation(self) -> unreadable.FileUnreadable | None:
        """Tell whether the file, though it parses, has fewer tokens than its config says."""
        size = len(self.special_tokens) + len(self.ordinary_tokens)
        needed = self._config.get("default_vocab_size", 0)
        if size >= needed:
            return None
        return unreadable.TekkenVocabularyShort(place=Place(hf.TEKKEN), size=size, needed=needed)

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        return _roles_by_name(self.folder, self.file, self.special_tokens.values(), vocabulary)

    def tokenizer_fields(self) -> dict[Place, Json]:
        return {Place(hf.TEKKEN): self._content}

    @property
    def _content(self) -> Json:
        return self.folder.json(hf.TEKKEN)

    @property
    def _config(self) -> Json:
        return dict(self._content.get("config", {}))


def _roles_by_name(
    folder: Folder, file: str, special_tokens: Collection[str], vocabulary: Vocabulary
) -> list[Declaration]:
    """List mistral-common's BOS and EOS, except where a tokenizer config names a fine-tune's own choice."""
    configs = folder.json(hf.SPECIAL_TOKENS_MAP) | folder.json(hf.TOKENIZER_CONFIG)
    return [
        Declaration(role, Place(file), Purpose.BASE, vocabulary.ids.get(text), text, by_text=True)
        for role, text in _MISTRAL_ROLES.items()
        if text in special_tokens and f"{role}_token" not in configs
    ]


class RankFile(FolderFormat):
    """A tiktoken rank file. It has no split pattern and no special tokens, so those come from the files beside it."""

    readers: tuple[str, ...] = ("tiktoken",)
    stands_alone = True
    file: str

    def __init__(self, folder: Folder, file: str) -> None:
        super().__init__(folder)
        self.file = file
        self.has_trusted_code = folder.trusted and "auto_map" in folder.json(hf.TOKENIZER_CONFIG)
        if self.has_trusted_code:  # without that, transformers guesses the split
            self.readers += ("hf",)
        if folder.has(hf.VOCAB_JSON):  # that needs nothing from code, so it comes first
            self.rank += 1

    @cached_property
    def ordinary_tokens(self) -> dict[int, str]:
        """The tokens of the rank file, in byte letters as tokenizer.json and GGUF have them."""
        return {rank: in_letters(token) for rank, token in self.folder.ranks.items()}

    @cached_property
    def added_tokens(self) -> list[AddedToken]:
        listed = listed_tokens(self.folder)
        files = [hf.TOKENIZER] if self.folder.has(hf.TOKENIZER) else [hf.ADDED_TOKENS, hf.TOKENIZER_CONFIG]
        by_id = {token.id: token for file in files for token in listed[file] if token.text}
        return list(by_id.values())

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        # Without the special tokens, the ids that the configs give would all seem to be out of range.
        if not self.folder.ranks or not self.added_tokens:
            return None
        return with_added_tokens(self.file, self.ordinary_tokens, self.added_tokens)

    def pattern(self) -> SplitPattern:
        """Return the split pattern. Raises UnavailableError if only running the release's code would tell it."""
        if not self._pattern:
            where = "neither tokenizer.json nor a tokenization_*.py gives one as plain data"
            raise UnavailableError(f"{self.file} holds no split pattern, and {where}")
        return self._pattern

    def require_complete(self) -> None:
        """Raise UnavailableError unless the other files give both the split pattern and the special tokens."""
        self.pattern()
        if not self.added_tokens:
            raise UnavailableError(f"{self.file} holds no special tokens, and no JSON file lists them with their ids")

    def truncation(self) -> unreadable.FileUnreadable | None:
        """Tell whether the file was cut at the end of a line, which shows only as a gap before the special tokens."""
        if not self.folder.ranks:
            return None
        end = max(self.folder.ranks) + 1
        first_special_id = min((token.id for token in self.added_tokens if token.id >= end), default=end)
        gap = first_special_id - end
        if gap <= 1:  # OpenAI's own files leave one id free
            return None
        return unreadable.RanksEndEarly(
            place=Place(self.file),
            grade=FAIL if gap > _RESERVED_BLOCK else WARN,
            last_rank=end - 1,
            first_special_id=first_special_id,
        )

    def tokenizer_fields(self) -> dict[Place, Json]:
        return {}

    @cached_property
    def _pattern(self) -> SplitPattern | None:
        # The code comes first, since it is what the publisher runs on these ranks.
        files_by_pattern = {}
        for name in self.folder.rank_code:
            for text in patterns_in(self.folder.read_code(name)):
                files_by_pattern[text] = name
        match list(files_by_pattern.items()):
            case [(str(text), name)]:
                return SplitPattern(Place(name, ("pat_str",)), text)
        return single_split(self.folder.json(hf.TOKENIZER))


MistralFile = Tekken | VersionedModel  # what mistral-common reads
Ranked = Tekken | RankFile  # bytes that merge in the order of their ids, after one split


def single_split(tokenizer: Json) -> SplitPattern | None:
    """Return the pattern of a byte-level tokenizer.json, if its whole pre-tokenizer comes to one pattern."""
    steps = pipeline.steps(tokenizer, "pre_tokenizer")
    match [step.settings for step in steps]:
        case [{"type": "ByteLevel", "add_prefix_space": False} as only] if only.get("use_regex", True):
            return SplitPattern(steps[0].place, GPT2)
        case [
            {"type": "Split", "pattern": {"Regex": str(text)}} as split,
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ] if (split.get("behavior"), split.get("invert")) in (("Isolated", False), ("Removed", True)):
            return SplitPattern(steps[0].place.child("pattern", "Regex"), text)
    return None


def patterns_in(source: bytes) -> set[str | None]:
    """Find the patterns that Python code passes to tiktoken as `pat_str=`. The code is parsed, and never run.

    None stands for a pattern that only running the code would tell.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes that Python does not know
            tree = ast.parse(source)
        arguments = [node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "pat_str"]
        return {_constant_text(argument.value, tree) for argument in arguments}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {None}


def _constant_text(node: ast.expr, tree: ast.Module, followed: frozenset[str] = frozenset()) -> str | None:
    """Evaluate a string literal, a join of literals, or a name that is set once to one of those."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(parts) | ast.Tuple(parts)], []):
            texts = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
            return glue.join(texts) if len(texts) == len(parts) else None
        case ast.Name() | ast.Attribute(ast.Name("self" | "cls")):
            name = ast.unparse(node)
            value = None if name in followed else _only_value(name, tree)
            return _constant_text(value, tree, followed | {name}) if value else None
    return None


def _only_value(name: str, tree: ast.Module) -> ast.expr | None:
    """Find what is assigned to a name. There is no answer if it is also a parameter, or is set in several places."""
    nodes = list(ast.walk(tree))
    if any(isinstance(node, ast.arg) and node.arg == name for node in nodes):
        return None
    stores = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)]
    targets = [node for node in stores if ast.unparse(node) == name]
    if not targets:  # self.x may be set on the class, as x
        attribute = name.rpartition(".")[2]
        targets = [node for node in stores if isinstance(node, ast.Name) and node.id == attribute]
    if len(targets) != 1:
        return None
    for node in nodes:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, value=value) if target is targets[0]:
                return value
    return None
