"""What tekken.json and tiktoken's files share: bytes that merge in the order of their ids, after one split."""

from dataclasses import dataclass

from tokparity.core.results import Edit, Place
from tokparity.release.byte_level import LETTERS
from tokparity.release.formats.in_folder import InFolder


@dataclass(frozen=True)
class Pattern:
    place: Place
    text: str


class Ranked(InFolder):
    stands_alone = True

    def ordinary_tokens(self) -> dict[int, str]:
        """Spelled in byte letters, as tokenizer.json and GGUF have them."""
        raise NotImplementedError

    def pattern(self) -> Pattern:
        raise NotImplementedError

    def pattern_edit(self, text: str) -> Edit:
        """For experiments alone."""
        return self.pattern().place.set_to(text)


def in_letters(token: bytes) -> str:
    return token.decode("latin-1").translate(LETTERS)
