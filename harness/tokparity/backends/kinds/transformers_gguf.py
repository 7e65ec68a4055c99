"""Runs a GGUF through the `gguf_file=` loader of transformers."""

from __future__ import annotations

import re
from importlib import import_module, util
from pathlib import Path
from typing import Any

from tokparity.backends.kind import EVERYTHING, Kind, install_extra
from tokparity.backends.kinds.transformers import Transformers, load_with, transformers
from tokparity.backends.protocol import Description, MissingLibraryError, Prompt, Reply, Source, UnsupportedError

KIND = Kind(
    name="hf-gguf",
    title="transformers' GGUF loader",
    target=f"{__name__}:TransformersGguf",
    reads="gguf",
    can=EVERYTHING,
    distribution="transformers",
    supported="4.57 to 5.27",
    limits="runs only when named",
    family="tokenizers",
    heading="transformers on the GGUF",
    description="The tokenizer that transformers makes of the model's GGUF.",
    order=140,
)


def _load(loader: Any, path: str) -> Any:
    """Load a GGUF with one of the Auto classes, and tell the limits of transformers from faults of the file."""
    try:
        return load_with(loader, Path(path).parent, gguf_file=Path(path).name)
    except ImportError as error:
        if "install torch" in str(error):
            need = "transformers 4 reads no GGUF without torch"
            raise MissingLibraryError(f"{need}: {install_extra('hf-gguf')}") from error
        raise
    except ValueError as error:
        if re.search("architecture .* is not supported", str(error)):
            raise UnsupportedError(f"transformers says: {error}") from None
        raise


class TransformersGguf(Transformers):
    """The adapter for transformers, with its tokenizer, config and model all read from a GGUF."""

    @classmethod
    def prepare(cls) -> None:
        super().prepare()
        # A version without this module would ignore gguf_file, and the release would be blamed.
        import_module("transformers.modeling_gguf_pytorch_utils")

    def __init__(self, source: Source) -> None:
        self.path = source["path"]
        self.folder = Path(self.path).parent
        self.tokenizer = _load(transformers.AutoTokenizer, self.path)

    def describe(self) -> Description:
        description = super().describe()
        description.pop("state", None)  # this loader reads the whole header, so other models cannot share its results
        eos = _load(transformers.AutoConfig, self.path).eos_token_id
        description["stops"] = [eos] if isinstance(eos, int) else list(eos or [])
        if not util.find_spec("accelerate"):
            description["cannot_generate"] = "generating from a GGUF needs the [hf-gguf] extra"
        return description

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model = _load(transformers.AutoModelForCausalLM, probe)
        return [self._reply(model, prompt) for prompt in prompts]
