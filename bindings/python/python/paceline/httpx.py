"""Transports for httpx, and for httpx2, which the OpenAI and Anthropic SDKs use."""

from __future__ import annotations

import copy
import functools
import threading
from typing import TYPE_CHECKING, Any

from ._exchange import Pacing
from ._httpx import AsyncHttpxExchange, HttpxExchange, library_of
from ._imports import when_imported
from ._settings import Settings, checked

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["AsyncTransport", "Transport"]

# To a type checker, a subclass of Any is a transport of either library.
_EitherTransport: Any = object


class _Paced(_EitherTransport):  # type: ignore[misc]
    _client_type: str

    def __init__(
        self,
        transport: Any = None,
        *,
        proxy: Any = None,
        trust_env: bool | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """`transport` makes the attempts. The default is what the client would have used.

        `proxy` and `trust_env` are as for a client, and stand in for the client's own.
        """
        self._pacing = Pacing(checked(settings))
        self._given = transport
        stated = {"proxy": proxy, "trust_env": trust_env}
        self._options = {name: value for name, value in stated.items() if value is not None}
        if transport is not None and self._options:
            raise TypeError(f"give {min(self._options)} to the inner transport")
        # Where this is no client's own transport, as in `mounts`, one is made to choose the route.
        self._router: Any = None
        self._lock = threading.Lock()
        _adapt_clients()

    def _inner(self, request: Any) -> Any:
        if self._given is not None:
            return self._given
        with self._lock:
            if self._router is None:
                library = library_of(type(request))  # type: ignore[arg-type]
                client_type = getattr(library, self._client_type)
                self._router = client_type(limits=_limits(library), **self._options)
        return self._router._transport_for_url(request.url)

    def _around(self, inner: Any, pacing: Pacing) -> Self:
        twin = copy.copy(self)
        twin._given, twin._pacing = inner, pacing
        return twin

    def _all_inner(self) -> list[Any]:
        if self._given is not None:
            return [self._given]
        if self._router is None:
            return []
        return [self._router._transport, *filter(None, self._router._mounts.values())]


class Transport(_Paced):
    """Paces a client: `httpx.Client(transport=paceline.httpx.Transport())`."""

    _client_type = "Client"

    def handle_request(self, request: Any) -> Any:
        return HttpxExchange(self._pacing, request, self._inner(request).handle_request).run()

    def close(self) -> None:
        self._pacing.close()
        for inner in self._all_inner():
            inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTransport(_Paced):
    """Paces a client in asyncio or trio: `httpx.AsyncClient(transport=AsyncTransport())`."""

    _client_type = "AsyncClient"

    async def handle_async_request(self, request: Any) -> Any:
        send = self._inner(request).handle_async_request
        return await AsyncHttpxExchange(self._pacing, request, send).run()

    async def aclose(self) -> None:
        self._pacing.close()
        for inner in self._all_inner():
            await inner.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _limits(library: Any) -> Any:
    """Paceline bounds what is in flight, so the pool need not."""
    return library.Limits(max_connections=1024, max_keepalive_connections=100)


@functools.cache
def _adapt_clients() -> None:
    """A client with a transport ignores its `trust_env` and `verify`, and its `proxy` goes round
    the transport. So a client that is given ours makes its usual ones, and those are paced."""

    def adapt(library: Any) -> None:
        for client_type in (library.Client, library.AsyncClient):
            client_type.__init__ = _pacing_init(client_type.__init__, library)

    for name in ("httpx", "httpx2"):
        when_imported(name, adapt)


def _pacing_init(init: Any, library: Any) -> Any:
    @functools.wraps(init)
    def __init__(client: Any, *args: Any, **options: Any) -> None:
        paced = options.get("transport")
        if not isinstance(paced, _Paced):
            return init(client, *args, **options)  # type: ignore[no-any-return]
        options = {"limits": _limits(library)} | options | paced._options
        init(client, *args, **options | {"transport": paced._given})
        # Its own, so that closing it ends no other client's calls.
        pacing = Pacing(paced._pacing.settings)
        client._transport = paced._around(client._transport, pacing)
        mounted = (options.get("mounts") or {}).values()
        for pattern, inner in client._mounts.items():
            if inner is not None and inner not in mounted:
                client._mounts[pattern] = paced._around(inner, pacing)

    return __init__
