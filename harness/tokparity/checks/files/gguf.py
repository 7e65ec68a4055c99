"""What can be seen to be wrong with a GGUF from its header, with no engine."""

from collections.abc import Iterator

from tokparity.causes.gguf_copy import GgufPreWrong, GgufScoresWrong, GgufTokenTypeWrong
from tokparity.causes.gguf_refusals import refusal_faults
from tokparity.causes.gguf_roles import wrong_role
from tokparity.checks.files.folder import VocabSizeDiffers
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.text import as_stored, quote
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import TokenType
from tokparity.release.release import Release


class GgufPartMissing(Fault, code="gguf-part-missing", grade=FAIL):
    """The GGUF does not load: it is split into several files, and some are missing."""

    hurts = "Everyone who loads the GGUF from that folder gets an error."
    advice = "Put every part beside the first, under the name that it was written with."

    parts: Sample

    def summary(self) -> str:
        return "the GGUF does not load: it is split into several files, and some are missing"

    def cause(self) -> str:
        return f"{self.place} needs {self.parts} beside it"

    def proposed_fix(self) -> Fix:
        return Fix("download or upload every part")

    def values(self) -> dict[str, object]:
        return {"parts": self.parts}


class GgufBigEndian(Fault, code="gguf-big-endian", grade=NOTE):
    """The GGUF loads in llama.cpp only on a big-endian machine, so not on x86 or Arm."""

    hurts = "Users on x86 and Arm get an error when loading the GGUF."
    advice = (
        "Nothing needs to change if it is meant for such a machine. "
        "Otherwise convert the model again without --bigendian."
    )

    def summary(self) -> str:
        return "the GGUF loads in llama.cpp only on a big-endian machine, so not on x86 or Arm"

    def cause(self) -> str:
        return f"{self.place} has its most significant bytes first"

    def proposed_fix(self) -> Fix:
        return Fix("for x86 and Arm, convert it without --bigendian")


class PreAbsent(GgufPreWrong, grade=WARN):
    def summary(self) -> str:
        return "prompts may get wrong ids: the GGUF names no pre-tokenizer, so engines must guess how to split text"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        return Fix("check the model that it was made from, with this file as --gguf, which finds the right value")

    def values(self) -> dict[str, object]:
        return {"case": "absent", "stored": self.stored}


class ScoresFlat(GgufScoresWrong):
    def summary(self) -> str:
        return "words are split at the wrong places: the GGUF has no scores that rank one token above another"

    def cause(self) -> str:
        return f"{self.place} is absent, or the same for every token"

    def proposed_fix(self) -> Fix:
        return Fix(f"convert the model again, so that {self.place.field} is whole")

    def values(self) -> dict[str, object]:
        return {"case": "flat"}


class TemplateTokenUntyped(GgufTokenTypeWrong):
    text: str
    has_token_types: bool  # if the whole array is absent, no entry of it can be set

    def summary(self) -> str:
        return (
            f"the model is given the chat template's {quote(self.text)} in pieces: the GGUF does not mark it as special"
        )

    def cause(self) -> str:
        return f"{self.place} is {self.stored} for {quote(self.text)}, and should be 3 (CONTROL)"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, int(TokenType.CONTROL))
        return fix if self.has_token_types else Fix(fix.text)

    def values(self) -> dict[str, object]:
        return {"case": "in-template", "stored": self.stored, "text": self.text}


class RowsDifferFromTokens(VocabSizeDiffers):
    token_count: int

    def summary(self) -> str:
        return "llama.cpp refuses the weights: the GGUF's tokens and embedding rows differ in number"

    def cause(self) -> str:
        return f"{self.place} has {self.token_count:,} tokens, and token_embd.weight has {self.rows:,} rows"

    def proposed_fix(self) -> Fix:
        return Fix("convert the model again, with vocab_size in config.json set to the number of rows")

    def values(self) -> dict[str, object]:
        return {"case": "gguf", "count": self.token_count, "rows": self.rows}


def gguf_faults(release: Release) -> Iterator[Fault]:
    """Find what keeps the release's GGUF from loading, and what is wrong with it whatever its source was."""
    header = release.require_gguf()
    yield from refusal_faults(release)
    if not release.folder:  # with one, comparing the two says more
        yield from _implausible_keys(release)
    if header.missing_parts:
        yield GgufPartMissing(place=header.place(), parts=Sample.of(header.missing_parts))
    if header.order == ">":
        yield GgufBigEndian(place=header.place())


def _implausible_keys(release: Release) -> Iterator[Fault]:
    header = release.require_gguf()
    metadata = header.metadata
    if header.kind == "gpt2":
        if not metadata.get(gguf.PRE):
            yield PreAbsent(place=header.place(gguf.PRE), stored=metadata.get(gguf.PRE))
        if metadata.get(gguf.add_key("bos")) and gguf.ROLE_KEYS["bos"] not in metadata:
            yield wrong_role(release, "bos")
    elif header.kind in ("llama", "t5") and len(set(header.array(gguf.SCORES))) <= 1:
        yield ScoresFlat(place=header.place(gguf.SCORES))


def converted_row_faults(release: Release) -> Iterator[Fault]:
    """Compare the GGUF's number of tokens with its number of embedding rows, if there is a GGUF that has both."""
    header = release.gguf
    if header and header.embedding_rows is not None and header.embedding_rows != len(header.tokens):
        place = header.place(gguf.TOKENS)
        yield RowsDifferFromTokens(place=place, token_count=len(header.tokens), rows=header.embedding_rows)


def untyped_template_token(release: Release, text: str) -> Fault:
    """Blame the GGUF's type for a token that the chat template writes, and that is not found whole in text."""
    header = release.require_gguf()
    token_id = release.vocabulary.ids[text]
    return TemplateTokenUntyped(
        place=header.place(gguf.TOKEN_TYPES, token_id),
        text=text,
        stored=header.token_type(token_id),
        has_token_types=gguf.TOKEN_TYPES in header.metadata,
    )
