"""A middleware for aiohttp 3.12 and later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._aiohttp import AiohttpExchange
from ._exchange import Pacing
from ._settings import Settings, checked

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
    from typing_extensions import Unpack

__all__ = ["Middleware"]


class Middleware:
    """Paces a session: `aiohttp.ClientSession(middlewares=[paceline.aiohttp.Middleware()])`."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._pacing = Pacing(checked(settings))

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        response: ClientResponse = await AiohttpExchange(self._pacing, request, handler).run()
        return response
