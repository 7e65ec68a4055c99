"""Reading the header of a GGUF with a 128k vocabulary: tokparity against gguf.GGUFReader, in one run."""

import random
import string
import timeit
from pathlib import Path

import gguf

from measuring import Figure
from tokparity.release.gguf.header import _last_parsed, read_header

TOKENS, MERGES = 128_256, 280_147  # as many as Llama 3 has


def write_sample(path: Path) -> None:
    chance = random.Random(0)
    tokens = ["".join(chance.choices(string.ascii_letters + "Ġ", k=chance.randint(2, 12))) for _ in range(TOKENS)]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * TOKENS)
    writer.add_token_merges([f"{token[:1]} {token[1:]}" for token in chance.choices(tokens, k=MERGES)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def header(folder: Path) -> list[Figure]:
    write_sample(path := folder / "sample.gguf")
    ours = min(timeit.repeat(lambda: read_header(path), setup=_last_parsed.clear, number=1, repeat=2))
    theirs = min(timeit.repeat(lambda: gguf.GGUFReader(path), number=1, repeat=2))
    return [Figure("gguf.GGUFReader against our header reader, 128k vocabulary", theirs, ours)]
