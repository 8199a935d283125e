"""Attempts made with requests."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import requests
import urllib3
from requests import exceptions
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError, ProxyError

from . import _native
from ._errors import failure_kind
from ._exchange import Pacing, SyncExchange, change_headers

if TYPE_CHECKING:
    from ._install import Installation

_NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError)


def send_paced(
    pacing: Pacing, adapter: Any, send: Any, request: Any, *args: Any, **options: Any
) -> Any:
    if not request.url.lower().startswith(("http://", "https://")):
        return send(request, *args, **options)
    return _Exchange(pacing, adapter, send, request, args, options).run()


class _Exchange(SyncExchange):
    _has_sent = False

    def __init__(
        self, pacing: Pacing, adapter: Any, send: Any, request: Any, args: Any, options: Any
    ) -> None:
        self.adapter, self.send, self.request = adapter, send, request
        self.args, self.options = args, options
        self.retries_itself = _retries_itself(adapter, request.method)
        headers = request.headers.lower_items()
        self.begin(pacing, request.url, headers, self._body(), self.retries_itself)

    def _is_rewindable(self) -> bool:
        return isinstance(self.request._body_position, int) and hasattr(self.request.body, "seek")

    def _body(self) -> bytes | None:
        body = self.request.body
        if body is None or isinstance(body, bytes):
            return body or b""
        if isinstance(body, str):
            return body.encode("utf-8", "replace")
        return b"" if self._is_rewindable() else None

    def _changed(self, changes: _native._Changes) -> Any:
        """The caller's own request is left alone, since it may be sent again as another call."""
        request = self.request.copy()
        change_headers(request.headers, changes)
        return request

    def attempt(self, changes: _native._Changes) -> None:
        if self._has_sent and self._is_rewindable():
            requests.utils.rewind_body(self.request)
        self._has_sent = True
        try:
            request = self._changed(changes) if changes else self.request
            response = self.response = self.send(request, *self.args, **self.options)
            # Those who send `response.request` again must not get this call's key with it.
            response.request = self.request
            wanted = self.call.on_head(response.status_code, response.headers.lower_items(), True)
            # It cannot put back part of a body, so a success that is streamed is not looked into.
            is_streamed = self.args[0] if self.args else self.options.get("stream")
            if wanted and (not is_streamed or response.status_code >= 400):
                self.call.on_start(response.content[: max(wanted, 1 << 16)], True)
        except _NETWORK_ERRORS as error:
            self.cause = error
            was_not_sent = _could_not_connect(error) and not self.retries_itself
            self.call.on_failure(failure_kind(error, was_not_sent), str(error))

    def url_error(self) -> type[Exception]:
        return exceptions.InvalidURL

    def general_error(self) -> type[Exception]:
        return exceptions.RequestException

    def deliver(self, added: _native._Changes, watches_body: bool) -> Any:
        if added:
            self.response.headers.update(added)
        self.call.close()
        return self.response

    def made_up(self, status: int, headers: list[tuple[str, str]], body: bytes) -> Any:
        raw = urllib3.HTTPResponse(io.BytesIO(body), dict(headers), status, preload_content=False)
        return requests.adapters.HTTPAdapter.build_response(self.adapter, self.request, raw)


def _retries_itself(adapter: Any, method: str) -> bool:
    """Whether urllib3 has been told to retry a request with this method."""
    retries = getattr(adapter, "max_retries", None)
    if not isinstance(retries, urllib3.Retry) or retries.total == 0:
        return False
    return not retries.allowed_methods or method in retries.allowed_methods


def _could_not_connect(error: Exception) -> bool:
    cause = error.args[0] if error.args else None
    reason = cause.reason if isinstance(cause, MaxRetryError) else None
    # urllib3 also blames the proxy for a connection that broke after the request was sent.
    if isinstance(reason, ProxyError):
        reason = reason.original_error
        if str(reason).startswith("Tunnel connection failed"):
            return True
    # A refused connection and a failed lookup have this type too.
    return isinstance(reason, ConnectTimeoutError)


def install(installation: Installation, library: Any) -> None:
    def wrap(original: Any) -> Any:
        def send(self: Any, request: Any, *args: Any, **options: Any) -> Any:
            if pacing := installation.pacing_for(request.url):
                return send_paced(pacing, self, original.__get__(self), request, *args, **options)
            return original(self, request, *args, **options)

        return send

    installation.patch(library.adapters.HTTPAdapter, "send", wrap)
