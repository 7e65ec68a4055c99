"""The kinds of file that a release is published in. To add one, write a Format and list it here."""

from tokparity.release.formats import exl2, gguf, hf_folder, sentencepiece, tokenizer_json
from tokparity.release.formats.base import Format

# By the name that a Kind's `reads` gives, and in order of authority.
FORMATS: dict[str, type[Format]] = {
    "folder": hf_folder.HfFolder,
    "tokenizer.json": tokenizer_json.TokenizerJson,
    "sentencepiece": sentencepiece.SentencePieceModel,
    "exl2": exl2.Exl2Folder,
    "gguf": gguf.Gguf,
}
READABLE = FORMATS | {"gguf-rebuilt": gguf.RebuiltGguf, "gguf-model": gguf.GgufModel}  # the same, staged otherwise
