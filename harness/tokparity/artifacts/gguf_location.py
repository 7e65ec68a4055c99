"""The header of a GGUF that is named by a path or a URL."""

from __future__ import annotations

import io
import re
from pathlib import Path
from urllib.parse import unquote

from tokparity.artifacts.gguf_header import GgufHeader, parse_header, read_header
from tokparity.artifacts.gguf_writing import serialize
from tokparity.errors import TokparityError
from tokparity.locations import local_path
from tokparity.storage import cache_dir, digest, write_atomically
from tokparity.text import public_url

# Of a split model, only the first part holds the tokenizer.
_PART_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf(?:$|\?))")


def first_part(source: str) -> str:
    return _PART_NUMBER.sub("-00001", source)


def header_at(source: str, base: Path, *, offline: bool) -> GgufHeader:
    source = first_part(source)
    if "://" not in source:
        return read_header(local_path(source, base))
    from tokparity.artifacts.remote import RemoteFile

    name = unquote(public_url(source).rpartition("/")[2])
    kept = cache_dir("headers") / digest(source)
    if offline:
        if not kept.exists():
            raise TokparityError(
                f"{public_url(source)}: not in the cache. Run once without --offline and HF_HUB_OFFLINE."
            )
        return parse_header(io.BytesIO(kept.read_bytes()), 2**62, name)  # the size was checked when it was fetched
    with RemoteFile(source) as remote:
        header = parse_header(remote, remote.size, name)
    write_atomically(kept, serialize(header))
    return header
