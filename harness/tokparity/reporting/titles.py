"""What a reader calls each backend. Ids such as `hf` are for commands and files."""

from tokparity.results import FILES

_TITLES = {
    FILES: "model files",
    "tokenizers": "tokenizers library",
    "hf": "transformers",
    "gguf": "llama.cpp",
    "gguf-native": "GGUF rebuilt as tokenizer.json",
    "hf-gguf": "transformers on the GGUF",
    "exllamav2": "ExLlamaV2",
    "mistralrs": "mistral.rs",
    "ollama": "Ollama",
    "vllm": "vLLM",
    "mlx": "mlx-lm",
    "huggingface-js": "huggingface.js",
}


def title(backend: str) -> str:
    return _TITLES.get(backend, backend)
