"""What a format tells the checks. It has nothing to say unless it overrides a method."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tokparity.core.errors import InapplicableError
from tokparity.core.faults import Fault
from tokparity.core.results import Edit, Place, Setting
from tokparity.release.modelfile import Modelfile
from tokparity.release.probe import Probe
from tokparity.release.terms import AddedToken, Declaration, Template, Vocabulary
from tokparity.release.uses import Pooling, Processor

if TYPE_CHECKING:
    from tokparity.release.release import Release

Architecture = Literal["decoder", "encoder-decoder", "encoder"]
Ids = tuple[int, ...]


@dataclass(frozen=True)
class Rows:
    """A number of embedding rows, as a config states it or as a tensor has it."""

    place: Place
    count: int
    is_tensor: bool = False


class Format:
    """A release, seen through one kind of file."""

    title = "folder"
    rank = 2  # the lowest is most the publisher's own, and gives the vocabulary and the reference
    readers: tuple[str, ...] = ()  # the backends that can be the reference for it, best first
    converted = False
    stands_alone = False  # its own library reads it, with no need of transformers or the JSON files
    reader_wraps = False  # that library says what goes around text, even though it lets its caller choose
    has_stop_list = True  # else each of `stop_settings` holds one id
    absence = "only a GGUF was given"  # why an engine has nothing to load

    def __init__(self, release: Release) -> None:
        self.release = release
        self.file = self.find()

    def find(self) -> str | None:
        """The name of the file that holds its tokenizer. Empty for a whole folder, and None if the release has none."""
        return None

    # What it declares.

    def vocabulary(self) -> Vocabulary | None:
        return None

    def declarations(self) -> Iterable[Declaration]:
        return ()

    def templates(self) -> Iterable[Template]:
        return ()

    def architecture(self) -> Architecture | None:
        return None

    def rows(self) -> Iterable[Rows]:
        return ()

    def stop_sets(self) -> dict[str, tuple[Place, set[int]]]:
        """By what reads each."""
        return {}

    def added_token_names(self) -> Iterable[str]:
        """All that it takes for added tokens, whether or not the vocabulary does."""
        return ()

    def has_byte_fallback(self) -> bool | None:
        return None

    def ranking(self) -> list[Any]:
        """The merges or scores by which a word is split, in one spelling however the file has them."""
        return []

    def default_role(self, role: str) -> int | None:
        """The id that engines take where the file names none."""
        return None

    def processor(self) -> Processor | None:
        """For a model that takes pictures, video or sound."""
        return None

    def pooling(self) -> Pooling | None:
        return None

    # What is wrong with it.

    def require_sound(self) -> None:
        """Raises BlockedError for a fault that leaves nothing to compare with."""

    def _none(self) -> Iterable[Fault]:
        return ()

    defects = harmful_settings = added_token_faults = role_faults = row_faults = _none

    def built_in_chat_faults(self) -> list[Fault] | None:
        """None unless its library builds chats by itself, with no template."""
        return None

    def bos_eos_faults(self, added: Callable[[], tuple[Ids, Ids]]) -> Iterable[Fault]:
        """`added` gives the ids that the reference puts before and after text."""
        raise InapplicableError("the folder has no tokenizer.json")

    # For a conversion.

    copy_faults = _none  # where it differs from its source, each with the edits that restore it
    latent_copy_faults = _none  # those that change some text, even if no input shows it

    def differing_ids(self) -> Iterable[int]:
        return ()

    def respelled(self, original: Release) -> dict[int, str]:
        """The tokens of `original`, as a converter to this format spells them."""
        return original.vocabulary.tokens

    def wrong_role(self, role: str, meant: int | None = None) -> Fault:
        """`meant` is for a role that a conversion rightly gives to another token than its source does."""
        raise NotImplementedError

    def untyped_added_token(self, text: str) -> Fault:
        raise NotImplementedError

    def template_setting(self, name: str) -> Setting:
        raise NotImplementedError

    def infill_setting(self, role: str) -> Setting:
        raise NotImplementedError

    def pooling_value(self, modes: list[str]) -> Any:
        """What it stores to pool in this way. None if it cannot."""
        return None

    # For an engine that reads it.

    def require(self) -> None:
        if self.file is None:
            raise InapplicableError(self.absence)

    def stage(self, scratch: Callable[[], Path]) -> Path:
        """The file or folder that the engine is given."""
        raise NotImplementedError

    def modelfile(self) -> Modelfile | None:
        """The one that the engine is given with it."""
        return None

    def release_ids(self) -> list[int] | None:
        """The release's id for each of this file's own, where the two differ."""
        return None

    def write_probe(self, probe: Probe, scratch: Path) -> Path:
        raise NotImplementedError

    def stop_settings(self) -> list[Setting]:
        """Where engines look for stop ids. The first is the main one."""
        raise NotImplementedError

    def require_stop_settings(self, engine: str) -> None:
        """Raises InapplicableError if no file could hold them."""

    def generation_settings(self) -> dict[str, Setting]:
        """The others that steer generation, by the names that transformers gives them."""
        return {}

    def role_setting(self, meant: Declaration) -> tuple[Place, Any] | None:
        """Where an engine looks for this role, and the value that it should find."""
        return None

    def bos_eos_place(self, role: str) -> Place:
        """What decides whether this token is put around text."""
        raise NotImplementedError

    def bos_eos_remedies(self, role: str, meant: Ids, actual: Ids) -> Iterable[tuple[Setting, Any]]:
        """Settings, each with a value that may make an engine add `meant` where it adds `actual`."""
        return ()

    def flag_edits(self, markers: list[AddedToken], flag: str, value: bool) -> Iterable[Edit]:
        return ()

    def flag_place(self, marker: AddedToken) -> Place:
        """What says whether it is special."""
        return Place(self.release.vocabulary.file)

    def patterns(self) -> Iterable[tuple[Setting, Edit]]:
        """The regular expressions that an engine runs on text, each with an edit that takes it out."""
        return ()

    def tokenizer_fields(self) -> dict[Place, dict[str, Any]]:
        """The sections that can change the ids of text, to compare two releases by."""
        return {}
