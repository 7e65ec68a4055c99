"""The tokenizer that tokparity rebuilds from a GGUF, through the `tokenizers` library."""

from dataclasses import replace

from tokparity.backends.kinds import tokenizers
from tokparity.backends.protocol import MissingLibraryError, Source

KIND = replace(
    tokenizers.KIND,
    name="gguf-native",
    title="the rebuilt tokenizer",
    target=f"{__name__}:rebuilt",
    reads="gguf-rebuilt",
    family="tokenizers",
    limits="runs on a GGUF",
    heading="GGUF rebuilt as tokenizer.json",
    description="What the GGUF's metadata describes, which tells a wrong file from a fault of llama.cpp.",
    order=70,
)


def rebuilt(source: Source) -> tokenizers.Tokenizers:
    engine = tokenizers.Tokenizers(source)
    steps = engine.stored["decoder"].get("decoders", ()) if isinstance(engine, tokenizers.Compiled) else ()
    # It ignores the steps before a ByteLevel decoder, which keep an added token such as "õ" from becoming a byte.
    if any(step["type"] == "ByteLevel" for step in steps):
        raise MissingLibraryError("tokenizers 1 would garble added tokens of this GGUF: install tokenizers 0.23")
    return engine
