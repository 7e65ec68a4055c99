"""A release: the files of one model, and what they declare together."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.faults import BrokenFileError
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.release.formats import Exl2Folder, Format, Gguf, HfFolder, SentencePieceModel, TokenizerJson
from tokparity.release.gguf.header import EMBEDDINGS, TOKENS, GgufHeader
from tokparity.release.gguf.source import ExpectedMetadata
from tokparity.release.gguf.tensors import find_output_matrix
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline, uses
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import Adapter, Matrix, Weights, adapter_embeddings, embedding_matrices
from tokparity.release.modelfile import Modelfile
from tokparity.release.native_formats import RankFile, Tekken, VersionedModel
from tokparity.release.settings import EXL2, FolderSettings, GgufSettings
from tokparity.release.terms import ROLES, Architecture, Declaration, Processor, Purpose, Rows, Template, Vocabulary

F = TypeVar("F", bound=Format)

# Every backend that can be the reference for a release that has a folder.
FOLDER_READERS = (
    *Tekken.readers,
    *RankFile.readers,
    *HfFolder.readers,
    *TokenizerJson.readers,
    *SentencePieceModel.readers,
)


@dataclass(frozen=True)
class Release:
    """The files of one model. Each value is read when it is first asked for, and then kept."""

    folder: Folder | None = None
    revision: str | None = None
    hub_id: str | None = None
    weights: Weights | None = None
    adapter: Adapter | None = None  # with one, `folder` is the two together, and `weights` are the base's
    exl2: Folder | None = None
    exl2_error: TokparityError | None = None
    gguf: GgufHeader | None = None
    gguf_parts: Weights | None = None  # its tensors' data, which a GGUF that was converted here lacks
    gguf_error: TokparityError | None = None  # why a GGUF that was asked for is not here
    modelfiles: tuple[Modelfile, ...] = ()

    # Its formats.

    @cached_property
    def formats(self) -> list[Format]:
        """The formats that it is published in, in order of authority."""
        formats = _formats_in(self.folder) if self.folder else []
        if self.exl2:
            formats.append(Exl2Folder(self.exl2, is_separate=True))
        if self.gguf:
            formats.append(Gguf(self.gguf))
        return formats

    @cached_property
    def source(self) -> Format:
        """The format that is most the publisher's own."""
        return min(self.formats, key=lambda files: files.rank, default=Format())

    @property
    def conversions(self) -> list[Format]:
        return [files for files in self.formats if files.converted]

    def format_of(self, kind: type[F]) -> F | None:
        """Return its format of this class, if it has one."""
        return next((files for files in self.formats if isinstance(files, kind)), None)

    def whole_folder(self) -> HfFolder:
        """Return the format that stands for the folder as a whole. Raises InapplicableError if there is no folder."""
        self.require_folder()
        return next(files for files in self.formats if isinstance(files, HfFolder))

    def originals(self) -> list[Format]:
        """List the formats that no converter made. Raises InapplicableError if there is no folder."""
        self.require_folder()
        return [files for files in self.formats if not files.converted]

    # Whether its files can be used.

    @property
    def problems(self) -> list[BrokenFileError]:
        """The files that cannot be read."""
        problems = self._folder_problems()
        if isinstance(self.gguf_error, BrokenFileError):
            problems.append(self.gguf_error)
        return problems

    def require_folder(self) -> Folder:
        if not self.folder:
            raise InapplicableError("only a GGUF was given")
        return self.folder

    def require_gguf(self) -> GgufHeader:
        if not self.gguf:
            raise self.gguf_error or InapplicableError("no GGUF was given")
        return self.gguf

    def require_fetched(self) -> None:
        """Raise for a file that was asked for and could not be had. One that is broken is among `problems`."""
        if self.gguf_error and not isinstance(self.gguf_error, BrokenFileError):
            raise self.gguf_error

    def require_parsed(self) -> None:
        """Raise unless the publisher's files all parse. With one missing, checks would blame the wrong things."""
        if self.folder is None and self.gguf_error:
            raise self.gguf_error
        if problems := self._folder_problems():
            raise problems[0]

    def require_whole_model(self, command: str) -> None:
        if self.adapter:
            problem = f"{command} changes a whole model, and this is an adapter of {self.adapter.base}"
            raise TokparityError(f"{problem}. Merge it first, with PEFT's merge_and_unload.")

    def _folder_problems(self) -> list[BrokenFileError]:
        return [problem for folder in (self.folder, self.exl2) if folder for problem in folder.problems]

    # Its tokens.

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """That of the publisher's own files. It is empty when no file that holds one can be read."""
        candidates = self.originals() if self.folder else self.formats
        for files in sorted(candidates, key=lambda files: files.rank):
            if files.vocabulary:
                return files.vocabulary
        return Vocabulary(hf.TOKENIZER if self.folder else "the GGUF")

    @cached_property
    def is_byte_level(self) -> bool:
        """Whether the vocabulary spells each byte with one printable letter, as GPT-2's does."""
        if not self.folder:
            return bool(self.gguf and self.gguf.kind == "gpt2" and "Ġ" in self.vocabulary.ids)
        if tokenizer := self.folder.json(hf.TOKENIZER):
            return pipeline.has_step(tokenizer, "pre_tokenizer", "ByteLevel")
        files = (hf.VOCAB_JSON, hf.TEKKEN, self.folder.rank_file)
        return self.vocabulary.file in files and "Ġ" in self.vocabulary.ids

    @cached_property
    def declarations(self) -> list[Declaration]:
        """Every place that gives a token a role, in order of authority."""
        return [declaration for files in self.formats for declaration in files.declarations(self.vocabulary)]

    @cached_property
    def roles(self) -> dict[str, Declaration]:
        """For each role that the release declares, the declaration that decides it."""
        roles: dict[str, Declaration] = {}
        for declaration in filter(self._can_decide, self.declarations):
            roles.setdefault(declaration.role, declaration)
        return roles

    def role_id(self, role: str) -> int | None:
        return self.roles[role].id if role in self.roles else None

    def _can_decide(self, declaration: Declaration) -> bool:
        if declaration.role not in ROLES:
            return False
        if not self.folder:
            return True
        if not self.folder.json(hf.TOKENIZER_CONFIG).get(f"{declaration.role}_token", True):
            return False  # null there means that the tokenizer has no such token
        if declaration.purpose is Purpose.BASE:
            return self.source.file == declaration.place.file
        if declaration.role == "pad" and declaration.purpose is Purpose.GENERATION:
            return False  # generation borrows any token for padding
        return not declaration.place.converted

    @cached_property
    def stop_sets(self) -> dict[str, tuple[Place, set[int]]]:
        """The stop ids and their main place, for each of "generation", "model" and "gguf" that the release has."""
        stop_sets = {}
        if self.folder:
            stops = [declaration for declaration in self.declarations if declaration.role == "eos"]
            settings = FolderSettings(self.folder).stop_settings()
            for name, setting in zip(("generation", "model"), settings, strict=True):
                file = setting.place.file
                if self.folder.has(file):
                    ids = {stop.id for stop in stops if stop.place.file == file and stop.id is not None}
                    stop_sets[name] = setting.place, ids
        if self.gguf:
            settings = GgufSettings(self.gguf).stop_settings()
            stop_sets["gguf"] = settings[0].place, {token_id for setting in settings for token_id in setting.ids}
        return stop_sets

    # Its conversion, beside the folder.

    @cached_property
    def expected_metadata(self) -> ExpectedMetadata:
        """What the GGUF should hold. Raises if there is no GGUF."""
        return ExpectedMetadata(self.require_gguf(), self.folder, self.vocabulary)

    @cached_property
    def misconverted_ids(self) -> list[int]:
        """The tokens whose text, type, score or merge in the GGUF is not the folder's."""
        return self.expected_metadata.differing_ids() if self.gguf else []

    def tokens_as_spelled_in(self, other: "Release") -> dict[int, str]:
        """Return our tokens as a converter would spell them, if the other release is only a converted file."""
        if not isinstance(other.source, Gguf):
            return self.vocabulary.tokens
        converted = ExpectedMetadata(other.source.header, self.folder, self.vocabulary).value(TOKENS)
        return {token_id: converted[token_id] for token_id in self.vocabulary.tokens}

    # Its chat templates and uses.

    @cached_property
    def templates(self) -> list[Template]:
        """Every copy of every chat template, in order of authority."""
        return [template for files in self.formats for template in self.templates_in(files)]

    @property
    def template(self) -> Template | None:
        """The template that defines a chat."""
        return next((template for template in self.templates if template.name == "default"), None)

    @remembered
    def templates_in(self, files: Format) -> list[Template]:
        """List the chat templates of one format."""
        if not self.folder:  # without it, nothing gives an `exl2:` folder's templates their tokens
            return files.templates({}) if files.converted else []
        tokens = {f"{role}_token": declaration.text for role, declaration in self.roles.items() if declaration.text}
        for file in (hf.SPECIAL_TOKENS_MAP, hf.TOKENIZER_CONFIG):
            tokens |= hf.named_tokens(self.folder.json(file))
        return files.templates(tokens)

    @cached_property
    def architecture(self) -> Architecture:
        if self.folder:
            if stated := uses.stated_architecture(self.folder):
                return stated
            if self.template or (not self.gguf and uses.looks_like_a_decoder(self.folder)):
                return "decoder"
        return self.gguf.architecture if self.gguf else "encoder"

    @cached_property
    def processor(self) -> Processor | None:
        """The processor of a model that takes pictures, video or sound."""
        if not self.folder:
            return None
        return uses.read_processor(self.folder, self.vocabulary, self.templates_in(self.whole_folder()))

    @property
    def encoder_place(self) -> Place | None:
        """Where its config describes an encoder of pictures or sound, if it does."""
        return uses.encoder_place(self.folder) if self.folder else None

    # Its embeddings. These may have to be fetched, so a failure is not kept.

    @property
    def all_weights(self) -> list[Weights]:
        adapter_weights = self.adapter.weights if self.adapter else None
        return [weights for weights in (adapter_weights, self.weights) if weights]

    @property
    def has_weights(self) -> bool:
        return bool(self.weights and self.weights.model_files())

    @property
    def saved_matrices(self) -> dict[str, Matrix]:
        """The embeddings that an adapter puts in place of the base's, by side."""
        return adapter_embeddings(self.adapter.weights) if self.adapter else {}

    @property
    def matrices(self) -> dict[str, Matrix]:
        """The embeddings, by side. Raises UnavailableError if there may be some that cannot be had."""
        saved = self.saved_matrices
        if not self.weights or len(saved) == 2:
            return saved
        return embedding_matrices(self.weights) | saved

    @property
    def output_matrix(self) -> Matrix | None:
        """The folder's matrix that gives the logits, if it can be told which that is."""
        matrices = self.matrices
        if "output" in matrices:
            return matrices["output"]
        is_untied = self.folder and self.folder.model_setting("tie_word_embeddings") is False
        return None if is_untied else matrices.get("input")

    @property
    def converted_output_matrix(self) -> Matrix | None:
        """The GGUF's matrix that gives the logits, if it has tensors."""
        return find_output_matrix(self.gguf, self.gguf_parts) if self.gguf and self.gguf_parts else None

    @property
    def known_matrices(self) -> list[Matrix]:
        """The embeddings that can be had, the input matrix first."""
        by_side: dict[str, Matrix] = {}
        with suppress(UnavailableError):
            by_side |= self.saved_matrices
            by_side |= self.matrices
        return [by_side[side] for side in sorted(by_side)]

    @property
    def stated_rows(self) -> int | None:
        """The vocab_size of config.json."""
        return self.folder.model_setting("vocab_size") if self.folder else None

    @property
    def row_counts(self) -> list[list[Rows]]:
        """The numbers of embedding rows that each format gives, if any. That of a tensor comes first."""
        in_folder = []
        if self.folder:
            in_folder = [Rows(matrix.place, matrix.rows, is_tensor=True) for matrix in self.known_matrices[:1]]
            if self.stated_rows is not None:
                in_folder.append(Rows(self.folder.size_place, self.stated_rows))
        counts = [in_folder] if in_folder else []
        if self.exl2 and (stated := self.exl2.model_setting("vocab_size")) is not None:
            counts.append([Rows(Place(EXL2 + hf.CONFIG, ("vocab_size",)), stated)])
        # Rows that differ from the GGUF's own tokens are a fault of their own.
        if self.gguf and self.gguf.embedding_rows == len(self.gguf.tokens):
            counts.append([Rows(self.gguf.place(EMBEDDINGS), len(self.gguf.tokens), is_tensor=True)])
        return counts


def _formats_in(folder: Folder) -> list[Format]:
    formats: list[Format] = []
    if folder.has(hf.TEKKEN):
        formats.append(Tekken(folder))
    elif folder.versioned_file:
        formats.append(VersionedModel(folder, folder.versioned_file))
    if folder.rank_file:
        formats.append(RankFile(folder, folder.rank_file))
    formats.append(HfFolder(folder))
    if folder.has(hf.TOKENIZER):
        formats.append(TokenizerJson(folder))
    if folder.sentencepiece_file in hf.SENTENCEPIECE_FILES:
        formats.append(SentencePieceModel(folder, folder.sentencepiece_file))
    return formats
