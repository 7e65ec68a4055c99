"""What an engine must be told to serve a model rightly, beyond where the model is."""

from tokparity.backends.backend import Backend
from tokparity.checks.consumers.settings import FORMATS, stop_ids
from tokparity.checks.reply.parsers import parser_flags
from tokparity.facts.model import Model

_IN_THE_CONFIG = "In generation_config.json", FORMATS["generation-config"]
_AS_FLAGS = "Start llama-server with", FORMATS["llama-server"]
_STOPS = {
    "hf": _IN_THE_CONFIG,
    "mlx": _IN_THE_CONFIG,
    "vllm": ("In each request", FORMATS["vllm"]),
    "gguf": _AS_FLAGS,
    "llama-server": _AS_FLAGS,
    "ollama": ("In the Modelfile", FORMATS["ollama"]),
    "exllamav2": ("In each job", lambda model: f"stop_conditions={stop_ids(model)}"),
}


def stop_settings(model: Model, backend: Backend) -> dict[str, str]:
    """Empty where it stops on all that it should."""
    if backend.kind.name not in _STOPS or set(stop_ids(model)) <= set(backend.description["stops"]):
        return {}
    where, line = _STOPS[backend.kind.name]
    return {where: line(model)}


def parser_settings(model: Model, backend: Backend) -> dict[str, str]:
    return {"Start it with": flags} if (flags := parser_flags(model, backend)) else {}
