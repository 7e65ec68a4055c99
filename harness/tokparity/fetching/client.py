"""Requests through the hub's client, which retries, waits out rate limits, and knows the proxies and certificates."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

RETRY: dict[str, Any] = {"max_retries": 3, "retry_on_status_codes": (408, 429, 500, 502, 503, 504)}
_CHUNK = 2**16

# As it retries, the client logs the URL, which may be signed. It still says how long it waits.
logging.getLogger("huggingface_hub.utils._http").addFilter(lambda record: "://" not in record.getMessage())


def is_hub(url: str) -> bool:
    from huggingface_hub import constants

    return urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]


@contextmanager
def stream(url: str, headers: dict[str, str], timeout: float) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """The response and its body. The client drops the token when a redirect leaves the host."""
    from huggingface_hub import utils

    api: Any = utils
    options = {"headers": headers | (api.build_hf_headers() if is_hub(url) else {}), "timeout": timeout, **RETRY}
    if hasattr(api, "http_stream_backoff"):
        with api.http_stream_backoff("GET", url, **options) as response:
            yield response, response.iter_bytes(_CHUNK)
    else:  # before 1.0, it is built on requests
        with api.http_backoff("GET", url, stream=True, **options) as response:
            yield response, response.iter_content(_CHUNK)


def explain_refusal(error: BaseException, *, by_hub: bool) -> str | None:
    """For an HTTP status or a certificate. None if it was neither."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        way_out = "Name its authority's file in SSL_CERT_FILE (before huggingface_hub 1, in REQUESTS_CA_BUNDLE)."
        return f"the server's certificate is not trusted. {way_out}"
    if not (status := getattr(getattr(error, "response", None), "status_code", None)):
        return None
    if not by_hub:
        return f"the server answered HTTP {status}"
    if status in (401, 403, 404):
        way_out = "Check the name; for a gated or private model, accept its terms and set HF_TOKEN."
        return f"the hub refused it (HTTP {status}). {way_out}"
    if status == 429:
        return "the hub's rate limit was reached (HTTP 429). Set HF_TOKEN, or try again later."
    return f"the hub answered HTTP {status}. Try again later."
