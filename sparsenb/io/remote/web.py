"""fsspec's HTTP, with retries, with its errors told apart from absent files, and with no secret in a path."""

import logging
from typing import Any
from urllib.parse import quote

import aiohttp
import yarl
from aiohttp_retry import JitterRetry, RetryClient
from fsspec.implementations.http import HTTPFileSystem

from sparsenb.io.failures import PASSING_STATUSES

ATTEMPTS = 6
FIRST_WAIT = 0.4  # seconds. Each later one is twice as long.
PATIENCE = 15  # seconds of silence, as in s3fs

_RESERVED = "%/:@!$&'()*+,;=?[]"
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)  # the retries' own log would quote whole URLs


async def _read_body(response: aiohttp.ClientResponse) -> bool:
    await response.read()
    return True


def _retries(*, with_body: bool) -> JitterRetry:
    return JitterRetry(
        ATTEMPTS,
        start_timeout=FIRST_WAIT / 2,
        random_interval_size=FIRST_WAIT**0.5,
        statuses=PASSING_STATUSES,
        retry_all_server_errors=False,
        exceptions={aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError},
        evaluate_response_callback=_read_body if with_body else None,
    )


class WebFileSystem(HTTPFileSystem):
    """Every request carries `user` and `query`, so that a token for a folder also opens what is in it."""

    def __init__(self, user: str = "", query: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._user, self._query = user, query
        timeout = aiohttp.ClientTimeout(sock_connect=PATIENCE, sock_read=PATIENCE)
        self.client_kwargs = {"trust_env": True, "timeout": timeout} | (options.get("client_kwargs") or {})
        self._client: RetryClient | None = None

    def encode_url(self, url: str) -> yarl.URL:
        """Escapes stay as they are, since a signature may cover them."""
        if self._user:
            url = url.replace("://", f"://{quote(self._user, safe='%:')}@", 1)
        return yarl.URL(quote(f"{url}?{self._query}" if self._query else url, _RESERVED), encoded=True)

    async def set_session(self) -> RetryClient:
        if self._client is None:
            self._client = RetryClient(await super().set_session(), _UNHEARD, _retries(with_body=False))
        return self._client

    async def _ask(
        self, url: str, span: str | None, *, with_body: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        headers = {"Range": span, "Accept-Encoding": "identity"} if span else {}
        options = self.kwargs | {
            "headers": self.kwargs.get("headers", {}) | headers,
            "auto_decompress": not span,
        }
        client = await self.set_session()
        async with client.get(self.encode_url(url), _retries(with_body=with_body), **options) as response:
            if response.status != 416:  # which is how a file says that it is empty
                self._raise_not_found_for_status(response, url)
            return response, await response.read() if with_body else b""

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """Asks for the first byte, since a link that is signed for GET refuses HEAD."""
        response, _body = await self._ask(url, "bytes=0-0", with_body=False)
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        is_listing = response.content_type == "text/html" and response.url.path.endswith("/")  # redirected
        return {
            "name": url,
            "type": "directory" if is_listing else "file",
            "size": 0
            if response.status == 416
            else int(total)
            if total.isdecimal()
            else response.content_length,
            "partial": response.status != 200,
            "mimetype": response.content_type,
            "ETag": response.headers.get("ETag"),
            "mtime": response.headers.get("Last-Modified"),
        }

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        span = None if start is None and end is None else await self._process_limits(url, start, end)
        response, body = await self._ask(url, span, with_body=True)
        return body[start:end] if response.status == 200 else body
