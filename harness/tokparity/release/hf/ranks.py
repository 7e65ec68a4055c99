"""A tiktoken rank file: a line for each token, with its bytes in base64 and its rank."""

import base64
import re

from tokparity.release.hf.shapes import MAX_VOCABULARY
from tokparity.release.unreadable import unreadable

FIRST_LINE = re.compile(rb"[A-Za-z0-9+/=]+ [0-9]+\r?\n")


def parse_ranks(name: str, data: bytes) -> dict[int, bytes]:
    tokens: dict[int, bytes] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line:
            continue
        try:
            encoded, digits = line.split()
            token, rank = base64.b64decode(encoded), int(digits)
            if rank in tokens or rank not in range(MAX_VOCABULARY):  # as when the file ends inside a number
                raise ValueError(rank)
        except ValueError as error:
            problem = "the file is truncated or damaged: line {line} is not a token with a rank of its own"
            raise unreadable(name, "ranks", problem, line=number) from error
        tokens[rank] = token
    if not tokens:
        raise unreadable(name, "empty", "the file is empty")
    return tokens
