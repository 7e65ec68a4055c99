"""A release: the files of one model, and what they declare together."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.faults import BrokenFileError
from tokparity.release.formats import FORMATS
from tokparity.release.formats.base import Architecture, Format
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.hf import folder as hf
from tokparity.release.hf.adapter import Adapter, own_embeddings
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import Matrix, Weights, embedding_matrices
from tokparity.release.modelfile import Modelfile
from tokparity.release.terms import ROLES, Declaration, Purpose, Template, Vocabulary


@dataclass(frozen=True)
class Release:
    folder: Folder | None = None
    revision: str | None = None
    hub_id: str | None = None
    weights: Weights | None = None
    adapter: Adapter | None = None  # with one, `folder` is the two together, and `weights` are the base's
    exl2: Folder | None = None
    exl2_error: TokparityError | None = None
    gguf: GgufHeader | None = None
    gguf_error: TokparityError | None = None  # why a GGUF that was asked for is not here
    modelfiles: tuple[Modelfile, ...] = ()

    @property
    def formats(self) -> list[Format]:
        """Those that it is published in."""
        return [files for kind in FORMATS.values() if (files := kind(self)).file is not None]

    @property
    def conversions(self) -> list[Format]:
        return [files for files in self.formats if files.converted]

    @property
    def source(self) -> Format:
        """The format that is most the publisher's own."""
        return min(self.formats, key=lambda files: files.rank, default=Format(self))

    def originals(self) -> list[Format]:
        """For the rules that only files which no converter made can break."""
        if not self.folder:
            raise InapplicableError(Format.absence)
        return [files for files in self.formats if not files.converted]

    @property
    def problems(self) -> list[BrokenFileError]:
        broken = [problem for folder in (self.folder, self.exl2) if folder for problem in folder.problems]
        return broken + ([self.gguf_error] if isinstance(self.gguf_error, BrokenFileError) else [])

    def require_fetched(self) -> None:
        """Raises for a file that was asked for and could not be had. One that is broken is among `problems`."""
        if self.gguf_error and not isinstance(self.gguf_error, BrokenFileError):
            raise self.gguf_error

    def require_readable(self) -> None:
        """With a file missing from the picture, checks would blame the wrong things."""
        if self.folder is None and self.gguf_error:
            raise self.gguf_error
        for folder in (self.folder, self.exl2):
            if folder and folder.problems:
                raise folder.problems[0]
        self.source.require_sound()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Empty when no file that holds one can be read."""
        formats = sorted(self.originals() if self.folder else self.formats, key=lambda files: files.rank)
        found = next(filter(None, (files.vocabulary() for files in formats)), None)
        return found or Vocabulary(hf.TOKENIZER if self.folder else "the GGUF")

    @cached_property
    def declarations(self) -> list[Declaration]:
        """In order of authority: the first for a role is what the release means."""
        return [item for files in self.formats for item in files.declarations()]

    @cached_property
    def roles(self) -> dict[str, Declaration]:
        """The token that the release means for each role that it declares."""
        roles: dict[str, Declaration] = {}
        for item in filter(self._has_a_say, self.declarations):
            roles.setdefault(item.role, item)
        return roles

    def _has_a_say(self, item: Declaration) -> bool:
        if item.role not in ROLES or not self.folder:
            return item.role in ROLES
        if not self.folder.json(hf.TOKENIZER_CONFIG).get(f"{item.role}_token", True):
            return False  # null there means that the tokenizer has no such token
        if item.purpose is Purpose.BASE:
            return self.source.file == item.place.file
        # Generation borrows any token for padding.
        return not item.place.converted and (item.role, item.purpose) != ("pad", Purpose.GENERATION)

    def role_id(self, role: str) -> int | None:
        return self.roles[role].id if role in self.roles else None

    @cached_property
    def templates(self) -> list[Template]:
        return [item for files in self.formats for item in files.templates()]

    @property
    def template(self) -> Template | None:
        """The template that defines a chat."""
        return next((item for item in self.templates if item.name == "default"), None)

    @property
    def all_weights(self) -> list[Weights]:
        return list(filter(None, (self.adapter.weights if self.adapter else None, self.weights)))

    @property
    def has_weights(self) -> bool:
        return bool(self.weights and self.weights.model_files())

    @property
    def saved_matrices(self) -> dict[str, Matrix]:
        """The embeddings that an adapter puts in place of the base's."""
        return own_embeddings(self.adapter.weights) if self.adapter else {}

    @property
    def matrices(self) -> dict[str, Matrix]:
        """The embeddings, by side. Raises UnavailableError if there may be some that cannot be had."""
        saved = self.saved_matrices
        return (embedding_matrices(self.weights) if self.weights and len(saved) < 2 else {}) | saved

    @property
    def known_matrices(self) -> list[Matrix]:
        """Those that can be had, the input matrix first."""
        found: dict[str, Matrix] = {}
        with suppress(UnavailableError):
            found |= self.saved_matrices
            found |= self.matrices
        return [found[side] for side in sorted(found)]

    def require_whole_model(self, command: str) -> None:
        if self.adapter:
            problem = f"{command} changes a whole model, and this is an adapter of {self.adapter.base}"
            raise TokparityError(f"{problem}. Merge it first, with PEFT's merge_and_unload.")

    @property
    def stated_rows(self) -> int | None:
        return self.folder.model_setting("vocab_size") if self.folder else None

    @cached_property
    def architecture(self) -> Architecture:
        return next(filter(None, (files.architecture() for files in self.formats)), "encoder")
