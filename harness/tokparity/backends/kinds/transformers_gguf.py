"""A GGUF through transformers' `gguf_file=` loader."""

from __future__ import annotations

import re
from importlib import import_module, util
from pathlib import Path
from typing import Any

from tokparity.backends.kind import EVERYTHING, Kind, extra
from tokparity.backends.kinds.transformers import Transformers, load_with, transformers
from tokparity.backends.protocol import Description, MissingLibraryError, Prompt, Reply, Source, UnsupportedError

KIND = Kind(
    name="hf-gguf",
    title="transformers' GGUF loader",
    target=f"{__name__}:TransformersGguf",
    reads="gguf",
    can=EVERYTHING,
    distribution="transformers",
    limits="runs only when named",
    family="tokenizers",
    heading="transformers on the GGUF",
    description="The tokenizer that transformers makes of the model's GGUF.",
    order=140,
)


def _load(loader: Any, path: str) -> Any:
    try:
        return load_with(loader, Path(path).parent, gguf_file=Path(path).name)
    except ImportError as error:
        if "install torch" in str(error):
            raise MissingLibraryError(f"transformers 4 reads no GGUF without torch: {extra('hf-gguf')}") from error
        raise
    except ValueError as error:
        if re.search("architecture .* is not supported", str(error)):
            raise UnsupportedError(f"transformers says: {error}") from None
        raise


class TransformersGguf(Transformers):
    @classmethod
    def prepare(cls) -> None:
        super().prepare()
        # A version without this would ignore gguf_file, and the release would be blamed.
        import_module("transformers.modeling_gguf_pytorch_utils")

    def __init__(self, source: Source) -> None:
        self.path, self.folder = source["path"], Path(source["path"]).parent
        self.tokenizer = _load(transformers.AutoTokenizer, self.path)

    def describe(self) -> Description:
        description = super().describe()
        description.pop("state", None)  # this loader reads all of the header
        eos = _load(transformers.AutoConfig, self.path).eos_token_id
        description["stops"] = [eos] if isinstance(eos, int) else list(eos or [])
        if not util.find_spec("accelerate"):
            description["cannot_generate"] = "generating from a GGUF needs the [hf-gguf] extra"
        return description

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model = _load(transformers.AutoModelForCausalLM, probe)
        return [self._reply(model, prompt) for prompt in prompts]
