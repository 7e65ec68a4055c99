"""The commands that start a model in an engine."""

import re
from urllib.parse import unquote

from tokparity.core.results import CONVERT, IN_MEMORY, BackendInfo, ModelInfo
from tokparity.core.text import shell_word

_ON_THE_HUB = re.compile(r"hf://(?:models/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?:refs/\w+/)?[^/]+)?/(?P<file>.+)")
_PLACEHOLDER = re.compile(r"\{(model|gguf|modelfile|name|repo|file)\}")


def start_commands(model: str, info: ModelInfo, column: str, engine: BackendInfo) -> list[str]:
    """Return the lines of shell that get the model and serve it, or none if it cannot be served as it is."""
    template = engine.start or ""
    if not template or info.is_adapter or info.source == IN_MEMORY:
        return []
    name = re.sub(r"[^a-z0-9.]+", "-", model.lower()).removesuffix(".gguf").strip("-.")[:60] or "model"
    gguf = info.gguf or ""
    uses_gguf = engine.reads == "gguf"
    words = {"name": name, "model": shell_word(info.source), "gguf": shell_word(gguf)}
    steps = []
    is_converted = uses_gguf and gguf == CONVERT
    if info.revision and (is_converted or (info.is_pinned and not uses_gguf)):
        revision = f" --revision {shell_word(info.revision)}" if info.is_pinned else ""
        steps.append(f"hf download {words['model']}{revision} --local-dir {name}")
        words["model"] = f"./{name}"
    if is_converted:
        words["gguf"] = f"{name}.gguf"
        steps.append(f"python llama.cpp/convert_hf_to_gguf.py {words['model']} --outfile {name}.gguf")
    elif uses_gguf and engine.start_from_hub and (address := _ON_THE_HUB.fullmatch(gguf)):
        template = engine.start_from_hub
        words |= {key: shell_word(unquote(value)) for key, value in address.groupdict().items()}
    elif uses_gguf and "://" in gguf:
        steps.append(f"curl --location --output {name}.gguf {words['gguf']}")
        words["gguf"] = f"{name}.gguf"
    if "{modelfile}" in template and info.modelfile == "":
        return []
    words["modelfile"] = shell_word(info.modelfile or "")
    if info.modelfile is None:
        words["modelfile"] = f'<(echo FROM "$(realpath {words["gguf"]})")'
    command = _PLACEHOLDER.sub(lambda match: words.get(match[1], match[0]), template)
    flags = (info.flags or {}).get(column, {})
    return [*steps, *" ".join([command, *(flags[purpose] for purpose in sorted(flags))]).splitlines()]
