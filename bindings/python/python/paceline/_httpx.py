"""Attempts made with httpx, or with httpx2, which the OpenAI and Anthropic SDKs use.

Neither is imported here. Each request shows which of them it belongs to.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import failure_kind
from ._exchange import AsyncExchange, Exchange, Pacing, SyncExchange, change_headers
from ._streams import Resumed, resumed_type

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._install import Installation


@functools.cache
def library_of(kind: type) -> Any:
    return sys.modules[kind.__module__.partition(".")[0]]


class _Httpx(Exchange):
    _stream_base: str

    def __init__(self, pacing: Pacing, request: Any, send: Callable[[Any], Any]) -> None:
        self.request, self.send = request, send
        self.library = library_of(type(request))  # type: ignore[arg-type]
        self.begin(pacing, str(request.url), request.headers.raw, self._body())

    def _body(self) -> bytes | None:
        stream = self.request.stream
        if isinstance(stream, self.library.ByteStream):
            return b"".join(stream)
        # A multipart body is rewound for each attempt, if its files can be.
        files = [field.file for field in getattr(stream, "fields", ()) if hasattr(field, "file")]
        can_rewind = all(
            isinstance(it, (bytes, str)) or getattr(it, "seekable", bool)() for it in files
        )
        return b"" if hasattr(stream, "fields") and can_rewind else None

    def _changed(self, changes: _native._Changes) -> Any:
        """The caller's own request is left alone, since httpx copies it for a redirect."""
        request = object.__new__(type(self.request))
        request.__dict__.update(self.request.__dict__)
        request.headers = self.request.headers.copy()
        change_headers(request.headers, changes)
        return request

    def _on_head(self, response: Any) -> int:
        self.response = response
        return self.call.on_head(response.status_code, response.headers.raw, False)

    def _resume(self) -> Resumed:
        base = getattr(self.library, self._stream_base)
        stream = self.response.stream = resumed_type(base)(self.response.stream)
        return stream

    def _on_failure(self, error: Exception) -> None:
        """Raises any error that is not the network's."""
        host = self.library
        kinds = (host.NetworkError, host.TimeoutException, host.RemoteProtocolError)
        early = (host.ConnectError, host.ConnectTimeout, host.PoolTimeout, host.ProxyError)
        if not isinstance(error, kinds + early):
            raise error
        self.cause = error
        kind = failure_kind(error, isinstance(error, early))
        self.call.on_failure(kind, str(error) or type(error).__name__)

    def url_error(self) -> Any:
        return self.library.UnsupportedProtocol

    def general_error(self) -> Any:
        return self.library.TransportError

    def deliver(self, added: _native._Changes, watches_body: bool) -> Any:
        if added:
            self.response.headers.update(added)
        if watches_body:
            self._resume().watcher = self.call
        return self.response

    def made_up(self, status: int, headers: list[tuple[str, str]], body: bytes) -> Any:
        return self.library.Response(status, headers=headers, stream=self.library.ByteStream(body))


class HttpxExchange(_Httpx, SyncExchange):
    _stream_base = "SyncByteStream"

    def attempt(self, changes: _native._Changes) -> None:
        try:
            response = self.send(self._changed(changes) if changes else self.request)
            if wanted := self._on_head(response):
                body = self._resume()
                is_whole = body.read_start(wanted)
                self.call.on_start(body.start, is_whole)
        except self.library.TransportError as error:
            self._on_failure(error)


class AsyncHttpxExchange(_Httpx, AsyncExchange):
    _stream_base = "AsyncByteStream"

    async def attempt(self, changes: _native._Changes) -> None:
        try:
            response = await self.send(self._changed(changes) if changes else self.request)
            if wanted := self._on_head(response):
                body = self._resume()
                is_whole = await body.aread_start(wanted)
                self.call.on_start(body.start, is_whole)
        except self.library.TransportError as error:
            self._on_failure(error)

    async def close_response(self, response: Any) -> None:
        await response.aclose()


def install(installation: Installation, library: Any) -> None:
    def pacing_for(request: Any) -> Pacing | None:
        is_http = request.url.scheme in ("http", "https")
        return installation.pacing_for(request.url) if is_http else None

    def wrap(send: Any) -> Any:
        def handle_request(self: Any, request: Any) -> Any:
            if pacing := pacing_for(request):
                return HttpxExchange(pacing, request, send.__get__(self)).run()
            return send(self, request)

        return handle_request

    def wrap_async(send: Any) -> Any:
        async def handle_async_request(self: Any, request: Any) -> Any:
            if pacing := pacing_for(request):
                return await AsyncHttpxExchange(pacing, request, send.__get__(self)).run()
            return await send(self, request)

        return handle_async_request

    installation.patch(library.HTTPTransport, "handle_request", wrap)
    installation.patch(library.AsyncHTTPTransport, "handle_async_request", wrap_async)
