"""What engines need of config.json before they read a token."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.artifacts import folder as hf
from tokparity.artifacts.embeddings import weight_files
from tokparity.artifacts.release import Release
from tokparity.results import Finding, Status


def incomplete_config(release: Release) -> Iterator[Finding]:
    """A folder of tokenizer files alone needs none. Without these keys, checks would quietly not apply."""
    if not (folder := release.folder) or folder.problems:
        return
    config = folder.json(hf.CONFIG)
    if not folder.has(hf.CONFIG) and weight_files(folder.path):
        yield _finding(f"{hf.CONFIG} is absent", "no engine can load the weights")
    elif config.get("architectures") and not config.get("model_type") and not config.get("auto_map"):
        yield _finding(f"{hf.CONFIG}: model_type is absent", "transformers cannot load the model")
    elif config.get("model_type") and not config.get("architectures") and release.architecture == "decoder":
        yield _finding(f"{hf.CONFIG}: architectures is absent", "ExLlamaV2 and llama.cpp's converter refuse the model")
    elif config.get("model_type") and weight_files(folder.path) and not any(map(_may_give_the_size, config.items())):
        yield _finding(
            f"{hf.CONFIG}: vocab_size is absent", "transformers expects its own default number of embedding rows"
        )


def _may_give_the_size(setting: tuple[str, object]) -> bool:
    """Some architectures have another name for it, and the parts of a composite model may leave defaults out."""
    key, value = setting
    return "vocab" in key or key == "n_words" or (isinstance(value, dict) and key.endswith(("_config", "coder")))


def _finding(cause: str, summary: str) -> Finding:
    fix = "copy it from the model that this one was made from"
    return Finding(code="config-incomplete", status=Status.WARN, blame="model", summary=summary, cause=cause, fix=fix)
