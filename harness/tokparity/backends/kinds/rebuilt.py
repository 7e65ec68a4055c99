"""Runs the tokenizer.json that tokparity rebuilds from a GGUF, in the `tokenizers` library."""

from dataclasses import replace

from tokparity.backends.kinds import tokenizers
from tokparity.backends.protocol import MissingLibraryError, Source

KIND = replace(
    tokenizers.KIND,
    name="gguf-native",
    title="the rebuilt tokenizer",
    target=f"{__name__}:load_rebuilt",
    reads="gguf-rebuilt",
    family="tokenizers",
    limits="runs on a GGUF",
    heading="GGUF rebuilt as tokenizer.json",
    description="What the GGUF's metadata describes, which tells a wrong file from a fault of llama.cpp.",
    order=70,
)


def load_rebuilt(source: Source) -> tokenizers.Tokenizers:
    """Load the rebuilt file with the adapter for `tokenizers`, unless the installed version would misread it."""
    engine = tokenizers.Tokenizers(source)
    if isinstance(engine, tokenizers.CompiledTokenizers):
        # 1.x ignores the steps before a ByteLevel decoder, which keep an added token such as "õ" from becoming a byte.
        steps = engine.stored["decoder"].get("decoders", ())
        if any(step["type"] == "ByteLevel" for step in steps):
            raise MissingLibraryError("tokenizers 1 would garble added tokens of this GGUF: install tokenizers 0.23")
    return engine
