"""Attempts made with aiohttp.

It has no public way to look at a body without taking it, to add a header to a response or to make
one, so those use its private attributes.
"""

from __future__ import annotations

import inspect
import logging
from http import HTTPStatus
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp.base_protocol import BaseProtocol
from aiohttp.helpers import TimerNoop
from multidict import CIMultiDict, CIMultiDictProxy

from . import _native
from ._errors import failure_kind
from ._exchange import AsyncExchange, Pacing

if TYPE_CHECKING:
    from ._install import Installation

# aiohttp stops reading once about twice this much is unread.
_MOST_UNREAD = 1 << 16


class AiohttpExchange(AsyncExchange):
    def __init__(self, pacing: Pacing, request: Any, handler: Any) -> None:
        self.request, self.handler = request, handler
        # The total timeout still ends the caller's task, but must not end an attempt that is kept.
        self.timer, request._timer = request._timer, TimerNoop()
        self.begin(pacing, str(request.url), request.headers.items(), self._body())

    def _body(self) -> bytes | None:
        body = self.request.body
        if isinstance(body, aiohttp.BytesPayload):
            return bytes(body._value)
        if not isinstance(body, aiohttp.Payload):
            return b""
        # Files and forms whose size is known are rewound for each attempt.
        return None if body.size is None or body.consumed else b""

    async def attempt(self, changes: _native._Changes) -> None:
        for name, value in changes:
            if value is None:
                self.request.headers.popall(name, None)
            else:
                self.request.headers[name] = value
        try:
            response = self.response = await self.handler(self.request)
            is_decoded = self.request.session.auto_decompress
            wanted = self.call.on_head(response.status, response.raw_headers, is_decoded)
            if wanted and response.content is not aiohttp.EMPTY_PAYLOAD:
                await self._report_start(response.content, min(wanted, _MOST_UNREAD))
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            if self.request.session.closed:
                raise
            self.cause = error
            early = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
            kind = failure_kind(error, isinstance(error, early))
            self.call.on_failure(kind, str(error) or type(error).__name__)

    async def _report_start(self, content: Any, wanted: int) -> None:
        content._timer = TimerNoop()
        while not content.is_eof() and content._size < min(wanted, content._high_water):
            if error := content.exception():
                raise error
            await content._wait("paceline")
        self.call.on_start(b"".join(content._buffer), content.is_eof())

    async def close_response(self, response: Any) -> None:
        response.release()

    def take_over(self, earlier: Any) -> None:
        earlier.timer = self.timer

    def url_error(self) -> type[Exception]:
        return aiohttp.ClientError

    def general_error(self) -> type[Exception]:
        return aiohttp.ClientError

    def deliver(self, added: _native._Changes, watches_body: bool) -> Any:
        response = self.response
        self.request._timer = self.timer
        if response.content is not aiohttp.EMPTY_PAYLOAD:
            response.content._timer = self.timer
        if added:
            headers = CIMultiDict(response.headers)
            headers.update(added)
            _set_headers(response, headers)
        if watches_body and response.connection:
            response.connection.add_callback(self.call.close)
        return response

    def made_up(self, status: int, headers: list[tuple[str, str]], body: bytes) -> Any:
        request = self.request
        known = {
            "writer": None,
            "continue100": None,
            "timer": None,
            "request_info": request.request_info,
            "traces": [],
            "loop": request.loop,
            "session": request.session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        taken = inspect.signature(aiohttp.ClientResponse).parameters
        options = {name: value for name, value in known.items() if name in taken}
        response = request.response_class(request.method, request.original_url, **options)
        response.version, response.status = aiohttp.HttpVersion11, status
        response.reason = HTTPStatus.TOO_MANY_REQUESTS.phrase if status == 429 else ""
        _set_headers(response, CIMultiDict(headers))
        protocol: Any = _Idle(request.loop)
        response.content = aiohttp.StreamReader(protocol, len(body) + 1, loop=request.loop)
        response.content.feed_data(body)
        response.content.feed_eof()
        return response


class _Idle(BaseProtocol):
    """The connection of a response that has none."""

    def resume_reading(self, *args: Any, **options: Any) -> None:
        pass


def _set_headers(response: Any, headers: CIMultiDict[Any]) -> None:
    response._headers = CIMultiDictProxy(headers)
    raw = (tuple(it.encode("utf-8", "surrogateescape") for it in pair) for pair in headers.items())
    response._raw_headers = tuple(raw)
    response._cache.clear()


def install(installation: Installation, library: Any) -> None:
    if "middlewares" not in inspect.signature(library.ClientSession._request).parameters:
        return logging.getLogger("paceline").warning("Paceline cannot pace aiohttp before 3.12")

    async def pace(request: Any, handler: Any) -> Any:
        is_http = request.url.scheme in ("http", "https")
        if is_http and (pacing := installation.pacing_for(request.url)):
            return await AiohttpExchange(pacing, request, handler).run()
        return await handler(request)

    def wrap(original: Any) -> Any:
        async def _request(self: Any, *args: Any, middlewares: Any = None, **options: Any) -> Any:
            own = self._middlewares if middlewares is None else middlewares
            return await original(self, *args, middlewares=(*own, pace), **options)

        return _request

    installation.patch(library.ClientSession, "_request", wrap)
