"""`tokparity export-tokenizer`: a folder that AutoTokenizer loads, made from a GGUF."""

import json
from pathlib import Path

from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.storage import new_folder
from tokparity.core.text import one_line
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.gguf.rebuild import rebuilt_tokenizer, role_ids
from tokparity.release.hf import folder as hf


def export_tokenizer(header: GgufHeader, out: Path) -> list[str]:
    """Write the tokenizer's files into `out`, and return their names."""
    from tokenizers import Tokenizer

    try:
        # This text is what gets written, since tokenizers 1 would save a format that transformers does not read.
        stored = json.dumps(rebuilt_tokenizer(header), ensure_ascii=False)
        tokenizer = Tokenizer.from_str(stored)
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()
    except UnavailableError as error:
        raise TokparityError(f"{header.name}: {error}") from error
    except Exception as error:  # tokenizers raises nothing narrower
        raise TokparityError(f"{header.name}: its tokenizer is not sound: {one_line(str(error))}") from error
    ids = role_ids(header)
    config: hf.Json = {"tokenizer_class": hf.PLAIN_CLASS, "clean_up_tokenization_spaces": False}
    # Naming an ordinary token here would make transformers treat it as a special token, and change ids.
    added = tokenizer.get_added_tokens_decoder()
    config |= {f"{role}_token": added[token_id].content for role, token_id in ids.items() if token_id in added}
    templates = list(header.templates())
    if [template.name for template in templates] == ["default"]:
        config["chat_template"] = templates[0].source
    elif templates:
        config["chat_template"] = [{"name": template.name, "template": template.source} for template in templates]

    stops = [ids.get("eos"), *map(header.metadata.get, gguf.STOP_KEYS[1:])]
    generation: hf.Json = {f"{role}_token_id": ids[role] for role in ("bos", "pad") if role in ids}
    generation["eos_token_id"] = [token_id for token_id in dict.fromkeys(stops) if header.token(token_id)] or None
    files = {
        hf.TOKENIZER: stored,
        hf.TOKENIZER_CONFIG: json.dumps(config, indent=2),
        hf.GENERATION_CONFIG: json.dumps(generation, indent=2),
    }
    with new_folder(out) as folder:
        for name, text in files.items():
            (folder / name).write_text(text + "\n", "utf-8")
    return list(files)
