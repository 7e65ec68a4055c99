"""What a reader calls each backend, and what it is. Ids such as `hf` are for commands and files."""

from collections.abc import Iterable

from tokparity.core.results import FILES

# Those that people serve with come first.
_TITLES = {
    FILES: ("model files", "The published files, apart from any one engine."),
    "hf": ("transformers", "AutoTokenizer and generate, which may override tokenizer.json."),
    "vllm": ("vLLM", "vLLM's chat endpoint, parsers and stop rule. Its GPU loop is not run."),
    "gguf": ("llama.cpp", "The model's GGUF in llama.cpp's tokenizer and stop rule."),
    "llama-server": (
        "llama-server",
        "The model's GGUF in llama.cpp's own server, with its template engine and parsers.",
    ),
    "ollama": ("Ollama", "The model's GGUF in Ollama, with its Modelfile if it has one."),
    "mlx": ("mlx-lm", "The model's folder in mlx-lm's server."),
    "exllamav2": ("ExLlamaV2", "ExLlamaV2's tokenizer, and its generator where there is a GPU."),
    "mistralrs": ("mistral.rs", "The model's GGUF in mistral.rs."),
    "tokenizers": ("tokenizers library", "tokenizer.json exactly as it is written, in Hugging Face's tokenizers."),
    "sentencepiece": ("sentencepiece", "The SentencePiece model in its own library."),
    "mistral-common": ("mistral-common", "Mistral's tokenizer file in its own library."),
    "tiktoken": ("tiktoken", "The rank file in its own library."),
    "huggingface-js": ("huggingface.js", "The JavaScript tokenizer and Jinja that run in browsers."),
    "minijinja": ("minijinja", "The chat template in the Jinja of servers that are written in Rust."),
    "hf-gguf": ("transformers on the GGUF", "The tokenizer that transformers makes of the model's GGUF."),
    "gguf-native": (
        "GGUF rebuilt as tokenizer.json",
        "What the GGUF's metadata describes, which tells a wrong file from a fault of llama.cpp.",
    ),
    "endpoint": ("endpoint", "A running server."),
}


def title(backend: str) -> str:
    return _TITLES.get(backend, (backend,))[0]


def description(backend: str) -> str:
    return _TITLES.get(backend, ("", "An engine that the publisher of this page has added."))[1]


def in_order(backends: Iterable[str]) -> list[str]:
    ranks = {name: rank for rank, name in enumerate(_TITLES)}
    return sorted(dict.fromkeys(backends), key=lambda name: ranks.get(name, len(ranks)))
