"""Tokens of a byte-level vocabulary that are stored as their text, and not in byte letters."""

from collections.abc import Iterator

from tokparity.causes.gguf import header_of
from tokparity.causes.tokenizer_json import reference_json
from tokparity.codes import Code
from tokparity.core.faults import WARN
from tokparity.core.results import Place
from tokparity.release.gguf import header as gguf
from tokparity.release.hf import folder as hf
from tokparity.release.terms import LETTERS, in_letters
from tokparity.search.comparison import Comparison, Difference, Explanation

_ALPHABET = frozenset(LETTERS.values())
_COMPLAINT = "[UNK_BYTE_0x"

# Only a warning: byte-level BPE makes these tokens of no text, so a model has little cause to write one.
UNSPELLED = Code(
    "token-not-in-byte-letters",
    WARN,
    "engine",
    "llama.cpp garbles a token of a byte-level vocabulary that is stored as plain text.",
).says(
    summary=f"{{engine}} decodes {{count|counted('token')}} as {_COMPLAINT}…] and not as their text",
    cause="{place} has {token} as plain text, and {engine} decodes ordinary tokens only from the byte-level alphabet",
    fix="none is needed unless the model writes these tokens, which no text encodes to; "
    "if it does, decode its ids with tokenizer.json",
    values="token engine",
    hurts="Users of the GGUF see [UNK_BYTE_0x…] in a reply, but only if the model writes such a token.",
    advice="No text encodes to these tokens, so usually nothing needs to change. If the model does write them, "
    "decode its ids with tokenizer.json.",
)


def printed_as_unknown_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Confirmed when the reference, with each such token spelled as llama.cpp is thought to print it, agrees."""
    header = header_of(comparison.backend)
    if not header or header.kind != "gpt2" or _COMPLAINT not in difference.actual:
        return
    printed = {
        at: "".join(_printed(char, token) for char in token)
        for at, token in enumerate(header.tokens)
        if not _ALPHABET.issuperset(token) and header.token_type(at) == gguf.TokenType.NORMAL
    }
    if not printed:
        return
    if tokenizer := reference_json(comparison):
        vocab = {printed.get(at, text): at for text, at in dict(tokenizer["model"]["vocab"]).items()}
        edit = Place(hf.TOKENIZER, ("model", "vocab")).set_to(vocab)
    else:
        edit = header.place(gguf.TOKENS).set_to([printed.get(*entry) for entry in enumerate(header.tokens)])
    words = {"count": len(printed), "token": header.vocabulary().token(min(printed))}
    yield Explanation(comparison.finding(UNSPELLED, header.place(gguf.TOKENS), **words), imitating_edits=(edit,))


def _printed(char: str, token: str) -> str:
    if char in _ALPHABET:
        return char
    return in_letters(f"{_COMPLAINT}{char.encode(errors='replace').hex()}{token}]".encode(errors="replace"))
