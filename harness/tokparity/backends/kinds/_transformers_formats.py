"""How transformers loads a folder that has Mistral's or tiktoken's files, which it reads through their libraries."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from importlib import util
from pathlib import Path
from typing import Any

from tokparity.backends.kind import extra
from tokparity.backends.protocol import MissingLibraryError, UnsupportedError

_NATIVE = re.compile(r"tekken\.json|tokenizer\.model\.v.+|tiktoken\.model|.+\.tiktoken")
_OWN = ("tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt")


def load_tokenizer(load: Callable[..., Any], folder: Path, *, trusted: bool) -> Any:
    names, options = {path.name for path in folder.iterdir()}, {"trust_remote_code": trusted}
    if "tokenizer.json" in names:
        # Else installing mistral-common would swap tokenizer.json and the chat template for that library's own column.
        return load(str(folder), **options, **{"mistral_format": False} if "tekken.json" in names else {})
    if names.isdisjoint(_OWN) and any(map(_NATIVE.fullmatch, names)) and not {"tekken.json", "config.json"} <= names:
        raise UnsupportedError("the release has no tokenizer file that is meant for transformers")
    os.environ["TIKTOKEN_CACHE_DIR"] = ""  # tiktoken keeps files by their path, and would not see one change
    try:
        return load(str(folder), **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and "mistral-common" in str(error):
            need = "transformers needs a recent mistral-common for tekken.json"
            raise MissingLibraryError(f"{need}: {extra('mistral-common')}") from error
        if "`tiktoken` is required" in str(error) and not util.find_spec("tiktoken"):
            raise MissingLibraryError(f"transformers needs tiktoken for a rank file: {extra('tiktoken')}") from error
        raise


def is_mistral_common(tokenizer: Any) -> bool:
    """Then markers are plain text to it, and it builds chats without a template."""
    return type(tokenizer).__name__.startswith("MistralCommon")
