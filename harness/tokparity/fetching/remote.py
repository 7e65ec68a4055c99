"""Reading part of a file over HTTP, by ranges.

Requests go through the hub's client, which retries, waits out rate limits, and knows the proxies and certificates.
"""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from tokparity.core.errors import TokparityError
from tokparity.core.text import public_url

TIMEOUT = 30.0  # seconds without a byte
_FIRST_RANGE = 2**20
_UNKNOWN_SIZE = 2**62
# The client's own parser is missing from its older releases, or asks the hub.
_HUB_FILE = re.compile(
    r"hf://(?:(?P<type>model|dataset|space)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>.+)"
)
_HUB_PAGE = re.compile(r"^(\w+://[^/]+/(?:datasets/|spaces/)?[^/]+/[^/]+/)blob/")  # as a browser shows a file
RETRY: dict[str, Any] = {"max_retries": 3, "retry_on_status_codes": (408, 429, 500, 502, 503, 504)}
_CHUNK = 2**16

# As it retries, the client logs the URL, which may be signed. It still says how long it waits.
logging.getLogger("huggingface_hub.utils._http").addFilter(lambda record: "://" not in record.getMessage())


def url_of(source: str) -> str:
    """Return the URL that downloads a file, given an hf:// address, its page on the hub, or any other URL."""
    if source.startswith(("http://", "https://")):
        is_on_hub = _is_hub(source) or urlsplit(source).netloc in ("huggingface.co", "hf.co")
        return _HUB_PAGE.sub(r"\1resolve/", source) if is_on_hub else source
    match = _HUB_FILE.fullmatch(source)
    if not match:
        raise TokparityError(f"{public_url(source)}: expected hf://OWNER/REPO/FILE.gguf, or an http or https URL")
    from huggingface_hub import errors, hf_hub_url

    try:
        revision = match["revision"] and unquote(match["revision"])
        return hf_hub_url(match["repo"], match["file"], repo_type=match["type"], revision=revision)
    except errors.HFValidationError as error:
        raise TokparityError(f"{source}: {match['repo']} is not a valid hub id") from error


class RemoteFile(io.RawIOBase):
    """A file over HTTP that can only be read forward, in ranges.

    From a server that ignores ranges it reads one stream, which closing cuts off.
    """

    def __init__(self, source: str, start: int = 0, end: int | None = None, timeout: float | None = None) -> None:
        self.name = public_url(source)
        self.url = url_of(source)
        self.size = _UNKNOWN_SIZE
        self._start = start
        self._position = start
        self._end = end
        self._timeout = timeout or TIMEOUT
        self._version: str | None = None
        self._chunks = self._download()
        self._ahead = next(self._chunks, b"")  # so that the size is known

    def read(self, size: int = -1) -> bytes:
        """Return the next chunk that arrives, whatever `size` is."""
        chunk = self._ahead or next(self._chunks, b"")
        self._ahead = b""
        return chunk

    def close(self) -> None:
        if hasattr(self, "_chunks"):
            self._chunks.close()  # type: ignore[attr-defined]
        super().close()

    def _download(self) -> Iterator[bytes]:
        """Yield every chunk. The client repeats a failed request, and this resumes an answer that broke off."""
        while self._position < min(self.size, self._end or self.size):
            start = self._position
            problem = "the server sent no data"
            try:
                yield from self._next_range()
            except TokparityError:
                raise
            except Exception as error:  # the client's HTTP library varies, and its words may hold a signed URL
                unknown = f"cannot download ({type(error).__name__}). Check the address and the network."
                problem = explain_refusal(error, by_hub=_is_hub(self.url)) or unknown
            if self._position == start and start < self.size:
                raise TokparityError(f"{self.name}: {problem}")

    def _next_range(self) -> Iterator[bytes]:
        # Ranges grow with what has been read, so a quarter at most is fetched in vain.
        end = self._end or self._position + max(_FIRST_RANGE, self._position // 4)
        headers = {"Range": f"bytes={self._position}-{end - 1}", "Accept-Encoding": "identity"}
        with _stream(self.url, headers, self._timeout) as (response, chunks):
            if response.status_code == 416:
                self.size = self._position
                return
            response.raise_for_status()
            position = self._learn_from(response)
            if position < self._start:
                raise TokparityError(f"{self.name}: the server ignores ranges")
            for chunk in chunks:
                position += len(chunk)
                if position > self._position:
                    unread = position - self._position  # a response may begin with bytes that were read before
                    self._position = position
                    yield chunk[-unread:]
                if self._end and position > self._end:
                    return
            if response.status_code != 206:
                self.size = position

    def _learn_from(self, response: Any) -> int:
        """Note the file's size and version from a response, and return where in the file that response begins."""
        version = response.headers.get("ETag")
        if self._version not in (None, version):
            raise TokparityError(f"{self.name}: the file changed while it was read. Try again.")
        self._version = version
        if response.status_code != 206:
            length = response.headers.get("Content-Length", "")
            if length.isdecimal() and "Content-Encoding" not in response.headers:
                self.size = int(length)
            return 0
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
        if not match or int(match[1]) > self._position:
            raise TokparityError(f"{self.name}: the server answered with another range than was asked for")
        if match[2] != "*":
            self.size = int(match[2])
        return int(match[1])


def _is_hub(url: str) -> bool:
    from huggingface_hub import constants

    return urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]


@contextmanager
def _stream(url: str, headers: dict[str, str], timeout: float) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """Yield a response and its body. Only the hub gets the token, which the client drops on a redirect elsewhere."""
    from huggingface_hub import utils

    api: Any = utils
    if _is_hub(url):
        headers = headers | api.build_hf_headers()
    options = {"headers": headers, "timeout": timeout, **RETRY}
    if hasattr(api, "http_stream_backoff"):
        with api.http_stream_backoff("GET", url, **options) as response:
            yield response, response.iter_bytes(_CHUNK)
    else:  # before 1.0, it is built on requests
        with api.http_backoff("GET", url, stream=True, **options) as response:
            yield response, response.iter_content(_CHUNK)


def explain_refusal(error: BaseException, *, by_hub: bool) -> str | None:
    """Explain an HTTP status or an untrusted certificate. Return None for any other error."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        way_out = "Name its authority's file in SSL_CERT_FILE (before huggingface_hub 1, in REQUESTS_CA_BUNDLE)."
        return f"the server's certificate is not trusted. {way_out}"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if not status:
        return None
    if not by_hub:
        return f"the server answered HTTP {status}"
    if status in (401, 403, 404):
        way_out = "Check the name; for a gated or private model, accept its terms and set HF_TOKEN."
        return f"the hub refused it (HTTP {status}). {way_out}"
    if status == 429:
        return "the hub's rate limit was reached (HTTP 429). Set HF_TOKEN, or try again later."
    return f"the hub answered HTTP {status}. Try again later."
