"""The kinds of file that a release is published in. To add one, write a Format and list it here."""

from tokparity.release.formats import (
    exl2,
    for_ollama,
    gguf,
    hf_folder,
    mistral,
    sentencepiece,
    tiktoken,
    tokenizer_json,
)
from tokparity.release.formats.base import Format
from tokparity.release.formats.no_files import NoFiles
from tokparity.release.formats.with_templates import Templates, TokenizerAndTemplates

# By the name that a Kind's `reads` gives, and in order of authority.
FORMATS: dict[str, type[Format]] = {
    "mistral": mistral.MistralFile,
    "ranks": tiktoken.Tiktoken,
    "folder": hf_folder.HfFolder,
    "tokenizer.json": tokenizer_json.TokenizerJson,
    "sentencepiece": sentencepiece.SentencePieceModel,
    "exl2": exl2.Exl2Folder,
    "gguf": gguf.Gguf,
}
# The same, found or staged otherwise.
READABLE = FORMATS | {
    "sentencepiece": sentencepiece.AnySentencePieceModel,
    "gguf-rebuilt": gguf.RebuiltGguf,
    "gguf-model": gguf.GgufModel,
    "gguf-modelfile": for_ollama.GgufForOllama,
    "no-files": NoFiles,
    "templates": Templates,
    "tokenizer-and-templates": TokenizerAndTemplates,
}
