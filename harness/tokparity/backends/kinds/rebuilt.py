"""The tokenizer that tokparity rebuilds from a GGUF, through the `tokenizers` library."""

from dataclasses import replace

from tokparity.backends.kinds import tokenizers

KIND = replace(
    tokenizers.KIND, name="gguf-native", title="the rebuilt tokenizer", reads="gguf-rebuilt", family="tokenizers",
    limits="runs on a GGUF",
)  # fmt: skip
