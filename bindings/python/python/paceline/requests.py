"""A session for requests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import requests
from requests import exceptions
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError, ProxyError

from . import _native
from ._errors import error_for, failure_kind
from ._settings import Settings, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Session"]

_NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError)


class Session(requests.Session):
    """A `requests.Session` whose requests are paced, whatever adapters are mounted on it."""

    __attrs__: ClassVar[list[str]] = [*requests.Session.__attrs__, "_settings"]  # type: ignore[misc]

    def __init__(self, **settings: Unpack[Settings]) -> None:
        super().__init__()
        self._settings = checked(settings)

    def get_adapter(self, url: str) -> Any:
        return _Paced(super().get_adapter(url), self._settings)


class _Paced:
    """An adapter, with its `send` paced."""

    def __init__(self, adapter: Any, settings: str) -> None:
        self._adapter, self._settings = adapter, settings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def send(self, request: requests.PreparedRequest, **options: Any) -> Any:
        method, url = request.method or "GET", request.url or ""
        if not url.lower().startswith(("http://", "https://")):
            return self._adapter.send(request, **options)
        headers = request.headers.lower_items()
        try:
            call = _native.Call(self._settings, method, url, headers, _body(request))
        except _native.Failure as failure:
            raise error_for(failure, exceptions.InvalidURL, request) from None
        response, cause, is_retry = None, None, False
        try:
            while (added := call.wait()[0]) is not None:
                if response is not None:
                    response.close()
                response, cause = None, None
                if is_retry and _is_rewindable(request):
                    requests.utils.rewind_body(request)
                is_retry = True
                try:
                    response = self._adapter.send(_with_headers(request, added), **options)
                    _report(call, response, options.get("stream", False))
                except _NETWORK_ERRORS as error:
                    cause = error
                    call.on_failure(failure_kind(error, _was_not_sent(error)), str(error))
        except _native.Failure as failure:
            host = type(cause) if cause else exceptions.RequestException
            raise error_for(failure, host, request) from cause
        finally:
            call.close()
        return response


def _is_rewindable(request: Any) -> bool:
    return isinstance(request._body_position, int) and hasattr(request.body, "seek")


def _body(request: requests.PreparedRequest) -> bytes | None:
    """None if it can be sent only once."""
    body = request.body
    if body is None or isinstance(body, bytes):
        return body or b""
    if isinstance(body, str):
        return body.encode("utf-8", "replace")
    return b"" if _is_rewindable(request) else None


def _with_headers(request: requests.PreparedRequest, added: list[tuple[str, str]]) -> Any:
    """The caller's own request is left alone, since it may be sent again as another call."""
    if added:
        request = request.copy()
        request.headers.update(added)
    return request


def _report(call: _native.Call, response: requests.Response, is_streamed: bool) -> None:
    wanted = call.on_head(response.status_code, response.headers.lower_items(), is_decoded=True)
    # It cannot put back part of a body, so a success that the caller will stream is not looked into.
    if wanted and (not is_streamed or response.status_code >= 400):
        call.on_start(response.content[: max(wanted, 1 << 16)], True)


def _was_not_sent(error: Exception) -> bool:
    # urllib3 gives a refused connection and a failed lookup this type too.
    cause = error.args[0] if error.args else None
    early = (ConnectTimeoutError, ProxyError)
    return isinstance(cause, MaxRetryError) and isinstance(cause.reason, early)
