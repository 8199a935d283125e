"""A session and an adapter for requests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import requests
from requests.adapters import HTTPAdapter

from ._exchange import Pacing, is_in_attempt
from ._requests import send_paced
from ._settings import Settings, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Adapter", "Session"]


class Session(requests.Session):
    """A `requests.Session` whose requests are paced, whatever adapters are mounted on it."""

    __attrs__: ClassVar[list[str]] = [*requests.Session.__attrs__, "_pacing"]  # type: ignore[misc]

    def __init__(self, **settings: Unpack[Settings]) -> None:
        super().__init__()
        self._pacing = Pacing(checked(settings))

    def get_adapter(self, url: str) -> Any:
        adapter = super().get_adapter(url)
        return adapter if isinstance(adapter, Adapter) else _Paced(adapter, self._pacing)

    def close(self) -> None:
        self._pacing.close()
        super().close()


class Adapter(HTTPAdapter):
    """Paces part of a session: `session.mount("https://api.example.com/", Adapter())`."""

    __attrs__: ClassVar[list[str]] = [*HTTPAdapter.__attrs__, "_pacing"]  # type: ignore[misc]

    def __init__(
        self,
        pool_connections: int = 10,
        pool_maxsize: int = 10,
        max_retries: Any = 0,
        pool_block: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        """The first four are those of `HTTPAdapter`."""
        self._pacing = Pacing(checked(settings))
        super().__init__(pool_connections, pool_maxsize, max_retries, pool_block)

    def send(self, request: Any, *args: Any, **options: Any) -> Any:
        if is_in_attempt.get():
            return super().send(request, *args, **options)
        return send_paced(self._pacing, self, super().send, request, *args, **options)


class _Paced:
    """Any adapter, with its `send` paced."""

    def __init__(self, adapter: Any, pacing: Pacing) -> None:
        self._adapter, self._pacing = adapter, pacing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def send(self, request: Any, **options: Any) -> Any:
        return send_paced(self._pacing, self._adapter, self._adapter.send, request, **options)
