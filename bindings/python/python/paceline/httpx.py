"""Transports for httpx, and for httpx2, which the OpenAI and Anthropic SDKs use.

Neither is imported here. Each request shows which of them it belongs to.
"""

from __future__ import annotations

import functools
import sys
import threading
import urllib.request
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import error_for, failure_kind
from ._settings import Settings, checked
from ._streams import Resumed, resumed_type
from ._waiting import next_step

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["AsyncTransport", "Transport"]

# To a type checker, a subclass of Any is a transport of either library.
_EitherTransport: Any = object


@functools.cache
def _library_of(module: str) -> Any:
    return sys.modules[module.partition(".")[0]]


class _Exchange:
    """One request and its attempts."""

    def __init__(self, settings: str, request: Any) -> None:
        self.request = request
        self.library = _library_of(type(request).__module__)
        self.response: Any = None
        self.cause: Exception | None = None
        url, headers = str(request.url), request.headers.raw
        try:
            self.call = _native.Call(settings, request.method, url, headers, self._body())
        except _native.Failure as failure:
            raise error_for(failure, self.library.UnsupportedProtocol, request) from None

    def _body(self) -> bytes | None:
        """None if it can be sent only once."""
        stream = self.request.stream
        if isinstance(stream, self.library.ByteStream):
            return b"".join(stream)
        # A multipart body is rewound for each attempt, if its files can be.
        files = [field.file for field in getattr(stream, "fields", ()) if hasattr(field, "file")]
        can_rewind = all(
            isinstance(it, (bytes, str)) or getattr(it, "seekable", bool)() for it in files
        )
        return b"" if hasattr(stream, "fields") and can_rewind else None

    def attempt(self, added: list[tuple[str, str]]) -> Any:
        """The caller's own request is left alone, since httpx copies it for a redirect."""
        own, self.response, self.cause = self.request, None, None
        if not added:
            return own
        headers = [*own.headers.raw, *added]
        return self.library.Request(
            own.method, own.url, headers=headers, stream=own.stream, extensions=own.extensions
        )

    def on_head(self, response: Any) -> int:
        self.response = response
        return self.call.on_head(response.status_code, response.headers.raw, is_decoded=False)

    def resume(self, base: type) -> Resumed:
        stream = self.response.stream = resumed_type(base)(self.response.stream)
        return stream

    def on_failure(self, error: Exception) -> None:
        """Raises any error that is not the network's."""
        host = self.library
        kinds = (host.NetworkError, host.TimeoutException, host.RemoteProtocolError)
        early = (host.ConnectError, host.ConnectTimeout, host.PoolTimeout, host.ProxyError)
        if not isinstance(error, kinds + early):
            raise error
        self.cause = error
        kind = failure_kind(error, isinstance(error, early))
        self.call.on_failure(kind, str(error) or type(error).__name__)

    def deliver(self, is_final: bool, watches_body: bool, base: type) -> Any:
        if is_final:
            self.response.headers["x-should-retry"] = "false"
        if watches_body:
            self.resume(base).watcher = self.call
        return self.response

    def abandon(self, error: BaseException) -> BaseException:
        self.call.close()
        if not isinstance(error, _native.Failure):
            return error
        host = type(self.cause) if self.cause else self.library.TransportError
        own = error_for(error, host, self.request)
        own.__cause__ = self.cause
        return own


class _Paced(_EitherTransport):  # type: ignore[misc]
    _default: str

    def __init__(self, transport: Any = None, **settings: Unpack[Settings]) -> None:
        """`transport` makes the attempts. The default is httpx's own, with the system's proxy."""
        self._settings, self._given = checked(settings), transport
        self._by_origin: dict[tuple[str, bytes], Any] = {}
        self._by_proxy: dict[str | None, Any] = {}
        self._lock = threading.Lock()

    def _inner(self, exchange: _Exchange) -> Any:
        url, host = exchange.request.url, exchange.library
        if known := self._given or self._by_origin.get((url.scheme, url.raw_host)):
            return known
        # A client that is given a transport no longer looks for a proxy itself.
        proxies = {} if urllib.request.proxy_bypass(url.host) else urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        with self._lock:
            if proxy not in self._by_proxy:
                limits = host.Limits(max_connections=1024, max_keepalive_connections=100)
                address = f"http://{proxy}" if proxy and "://" not in proxy else proxy
                self._by_proxy[proxy] = getattr(host, self._default)(proxy=address, limits=limits)
            return self._by_origin.setdefault((url.scheme, url.raw_host), self._by_proxy[proxy])

    def _all_inner(self) -> list[Any]:
        return [self._given] if self._given else list(self._by_proxy.values())


class Transport(_Paced):
    """Paces a client: `httpx.Client(transport=paceline.httpx.Transport())`."""

    _default = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        exchange = _Exchange(self._settings, request)
        base = exchange.library.SyncByteStream
        try:
            while True:
                added, is_final, watches_body = exchange.call.wait()
                if added is None:
                    return exchange.deliver(is_final, watches_body, base)
                if exchange.response:
                    exchange.response.close()
                try:
                    response = self._inner(exchange).handle_request(exchange.attempt(added))
                    if wanted := exchange.on_head(response):
                        body = exchange.resume(base)
                        is_whole = body.read_start(wanted)
                        exchange.call.on_start(body.start, is_whole)
                except exchange.library.TransportError as error:
                    exchange.on_failure(error)
        except BaseException as error:  # noqa: BLE001
            raised = exchange.abandon(error)
            if exchange.response:
                exchange.response.close()
        raise raised

    def close(self) -> None:
        for inner in self._all_inner():
            inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTransport(_Paced):
    """Paces a client in asyncio: `httpx.AsyncClient(transport=paceline.httpx.AsyncTransport())`."""

    _default = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        exchange = _Exchange(self._settings, request)
        base = exchange.library.AsyncByteStream
        try:
            while True:
                added, is_final, watches_body = await next_step(exchange.call)
                if added is None:
                    return exchange.deliver(is_final, watches_body, base)
                if exchange.response:
                    await exchange.response.aclose()
                try:
                    inner = self._inner(exchange)
                    response = await inner.handle_async_request(exchange.attempt(added))
                    if wanted := exchange.on_head(response):
                        body = exchange.resume(base)
                        is_whole = await body.aread_start(wanted)
                        exchange.call.on_start(body.start, is_whole)
                except exchange.library.TransportError as error:
                    exchange.on_failure(error)
        except BaseException as error:  # noqa: BLE001
            raised = exchange.abandon(error)
            if exchange.response:
                await exchange.response.aclose()
        raise raised

    async def aclose(self) -> None:
        for inner in self._all_inner():
            await inner.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
