"""The releases that are measured: public ones, and healthy ones of any size that are made from GPT-2's merges."""

import copy
import json
import random
from pathlib import Path

from tokenizers import Tokenizer, models

import releases
from tokparity.fetching.converter import convert
from tokparity.fetching.hub import download
from tokparity.release.hf.folder import FILE_PATTERNS, Folder

GRANITE = "ibm-granite/granite-4.0-350m"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"


def snapshot(repo: str) -> Path:
    return Path(repo) if Path(repo).is_dir() else download(repo, None, FILE_PATTERNS, offline=False).path


def ready_gguf(repo: str) -> Path:
    return convert(Folder(snapshot(repo)), Path(repo).name, offline=False)


def of_size(size: int) -> releases.Release:
    """Beyond GPT-2's own, each merge joins one of its words to one of its endings."""
    stored = json.loads((snapshot(GPT2) / "tokenizer.json").read_text())["model"]
    merges = [tuple(merge.split(" ")) for merge in stored["merges"][: size - 256]]
    vocabulary = {token: at for token, at in stored["vocab"].items() if at < 256 + len(merges)}
    words = [token for token in vocabulary if token.startswith("Ġ") and token[1:].isalpha() and token[1:].isascii()]
    endings = [token for token in vocabulary if token.isascii() and token.isalpha() and len(token) <= 3]
    chance = random.Random(size)
    while len(vocabulary) < size:
        pair = chance.choice(words), chance.choice(endings)
        if "".join(pair) not in vocabulary:
            vocabulary["".join(pair)] = len(vocabulary)
            merges.append(pair)
    return releases.byte_level_of(Tokenizer(models.BPE(vocabulary, merges)))


def fine_tune(base: releases.Release, number: int) -> releases.Release:
    """The same tokenizer under another config and another name."""
    release = copy.copy(base)
    release.files = base.files | {
        "config.json": base.config | {"_name_or_path": f"run-{number}", "max_position_embeddings": 2048 + number},
        "generation_config.json": base.generation_config | {"do_sample": True, "temperature": 0.5 + number / 1000},
    }
    release.gguf = base.gguf | {"general.name": f"Tune {number}"}
    return release


def small_and_distinct(number: int) -> releases.Release:
    release = releases.byte_level()
    release.rename(releases.SPARE, f"<|own|{number}|>")
    return release
