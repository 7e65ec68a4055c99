"""Reading the start of a file over HTTP, by ranges."""

import io
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from tokparity.errors import TokparityError
from tokparity.fetching.hub import explain_status
from tokparity.text import public_url

TIMEOUT = 30.0  # seconds without a byte
_PASSING = (408, 429, 500, 502, 503, 504)
RETRY = Retry(3, backoff_factor=1.2, status_forcelist=_PASSING, respect_retry_after_header=False, raise_on_status=False)
_FIRST_RANGE = 2**20
_UNKNOWN_SIZE = 2**62
_HUB_FILE = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def url_of(source: str) -> str:
    if source.startswith(("http://", "https://")):
        return source
    if not (match := _HUB_FILE.fullmatch(source)):
        raise TokparityError(f"{public_url(source)}: expected hf://OWNER/REPO/FILE.gguf, or an http or https URL")
    from huggingface_hub import errors, hf_hub_url

    try:
        return hf_hub_url(match[1], match[3], revision=match[2])
    except errors.HFValidationError as error:
        raise TokparityError(f"{source}: {match[1]} is not a valid hub id") from error


class RemoteFile(io.RawIOBase):
    """Reads forward only. From a server that ignores ranges it reads one stream, which closing cuts off."""

    def __init__(self, source: str) -> None:
        self.name, self.url = public_url(source), url_of(source)
        self.size = _UNKNOWN_SIZE
        self._at = 0
        self._version: str | None = None
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        self._chunks = self._download()
        self._ahead = next(self._chunks, b"")  # so that the size is known

    def read(self, size: int = -1) -> bytes:
        """The next chunk, whatever its size."""
        chunk, self._ahead = self._ahead or next(self._chunks, b""), b""
        return chunk

    def close(self) -> None:
        if hasattr(self, "_chunks"):
            self._chunks.close()  # type: ignore[attr-defined]
            self._session.close()
        super().close()

    def _download(self) -> Iterator[bytes]:
        """urllib3 repeats a request that fails. An answer that breaks off is taken up where it ended."""
        while (start := self._at) < self.size:
            problem = "the server sent no data"
            try:
                yield from self._next_range()
            except requests.HTTPError as error:
                status = error.response.status_code if error.response is not None else 500
                problem = explain_status(status) if _is_hub(self.url) else f"the server answered HTTP {status}"
            except requests.RequestException as error:
                problem = f"cannot download ({type(error).__name__}). Check the address and the network."
            if self._at == start < self.size:
                raise TokparityError(f"{self.name}: {problem}")

    def _next_range(self) -> Iterator[bytes]:
        # Ranges grow with what has been read, so a quarter at most is fetched in vain.
        last = self._at + max(_FIRST_RANGE, self._at // 4) - 1
        headers = {"Range": f"bytes={self._at}-{last}", "Accept-Encoding": "identity", **_credentials(self.url)}
        # requests drops the Authorization header when a redirect leaves the host.
        with self._session.get(self.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if response.status_code == 416:
                self.size = self._at
                return
            response.raise_for_status()
            position = self._learn_from(response)
            for chunk in response.iter_content(2**16):
                position += len(chunk)
                if position > self._at:
                    chunk, self._at = chunk[self._at - position :], position
                    yield chunk
            if response.status_code != 206:
                self.size = position

    def _learn_from(self, response: requests.Response) -> int:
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


def _is_hub(url: str) -> bool:
    from huggingface_hub import constants

    return urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]


def _credentials(url: str) -> dict[str, str]:
    from huggingface_hub import get_token

    return {"Authorization": f"Bearer {token}"} if _is_hub(url) and (token := get_token()) else {}
