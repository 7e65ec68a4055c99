"""Reading part of a file over HTTP, by ranges."""

import io
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from tokparity.core.errors import TokparityError
from tokparity.core.text import public_url
from tokparity.fetching import client

TIMEOUT = 30.0  # seconds without a byte
_FIRST_RANGE = 2**20
_UNKNOWN_SIZE = 2**62
# The client's own parser is missing from its older releases, or asks the hub.
_HUB_FILE = re.compile(
    r"hf://(?:(?P<type>model|dataset|space)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>.+)"
)
_HUB_PAGE = re.compile(r"^(\w+://[^/]+/(?:datasets/|spaces/)?[^/]+/[^/]+/)blob/")  # as a browser shows a file


def url_of(source: str) -> str:
    if source.startswith(("http://", "https://")):
        is_hub = client.is_hub(source) or urlsplit(source).netloc in ("huggingface.co", "hf.co")
        return _HUB_PAGE.sub(r"\1resolve/", source) if is_hub else source
    if not (match := _HUB_FILE.fullmatch(source)):
        raise TokparityError(f"{public_url(source)}: expected hf://OWNER/REPO/FILE.gguf, or an http or https URL")
    from huggingface_hub import errors, hf_hub_url

    try:
        revision = match["revision"] and unquote(match["revision"])
        return hf_hub_url(match["repo"], match["file"], repo_type=match["type"], revision=revision)
    except errors.HFValidationError as error:
        raise TokparityError(f"{source}: {match['repo']} is not a valid hub id") from error


class RemoteFile(io.RawIOBase):
    """Reads forward only. From a server that ignores ranges it reads one stream, which closing cuts off."""

    def __init__(self, source: str, start: int = 0, end: int | None = None, timeout: float | None = None) -> None:
        self.name, self.url = public_url(source), url_of(source)
        self.size = _UNKNOWN_SIZE
        self._start, self._at, self._end, self._timeout = start, start, end, timeout or TIMEOUT
        self._version: str | None = None
        self._chunks = self._download()
        self._ahead = next(self._chunks, b"")  # so that the size is known

    def read(self, size: int = -1) -> bytes:
        """The next chunk, whatever its size."""
        chunk, self._ahead = self._ahead or next(self._chunks, b""), b""
        return chunk

    def close(self) -> None:
        if hasattr(self, "_chunks"):
            self._chunks.close()  # type: ignore[attr-defined]
        super().close()

    def _download(self) -> Iterator[bytes]:
        """The client repeats a request that fails. An answer that breaks off is taken up where it ended."""
        while (start := self._at) < min(self.size, self._end or self.size):
            problem = "the server sent no data"
            try:
                yield from self._next_range()
            except TokparityError:
                raise
            except Exception as error:  # the client's HTTP library varies, and its words may hold a signed URL
                unknown = f"cannot download ({type(error).__name__}). Check the address and the network."
                problem = client.explain_refusal(error, by_hub=client.is_hub(self.url)) or unknown
            if self._at == start < self.size:
                raise TokparityError(f"{self.name}: {problem}")

    def _next_range(self) -> Iterator[bytes]:
        # Ranges grow with what has been read, so a quarter at most is fetched in vain.
        end = self._end or self._at + max(_FIRST_RANGE, self._at // 4)
        headers = {"Range": f"bytes={self._at}-{end - 1}", "Accept-Encoding": "identity"}
        with client.stream(self.url, headers, self._timeout) as (response, chunks):
            if response.status_code == 416:
                self.size = self._at
                return
            response.raise_for_status()
            position = self._learn_from(response)
            if position < self._start:
                raise TokparityError(f"{self.name}: the server ignores ranges")
            for chunk in chunks:
                position += len(chunk)
                if position > self._at:
                    chunk, self._at = chunk[self._at - position :], position
                    yield chunk
                if self._end and position > self._end:
                    return
            if response.status_code != 206:
                self.size = position

    def _learn_from(self, response: Any) -> int:
        """Returns where in the file this response begins."""
        version = response.headers.get("ETag")
        if self._version not in (None, version):
            raise TokparityError(f"{self.name}: the file changed while it was read. Try again.")
        self._version = version
        if response.status_code != 206:
            length = response.headers.get("Content-Length", "")
            self.size = int(length) if length.isdecimal() and "Content-Encoding" not in response.headers else self.size
            return 0
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
        if not match or int(match[1]) > self._at:
            raise TokparityError(f"{self.name}: the server answered with another range than was asked for")
        self.size = self.size if match[2] == "*" else int(match[2])
        return int(match[1])
