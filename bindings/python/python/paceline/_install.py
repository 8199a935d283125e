"""Paces httpx, requests and aiohttp throughout the process."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._exchange import Pacing, is_in_attempt
from ._imports import when_imported
from ._settings import Settings, checked

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Each library, and the module of this package that adapts it.
_ADAPTERS = {"httpx": "httpx", "httpx2": "httpx", "requests": "requests", "aiohttp": "aiohttp"}


class Installation:
    """What `install` did. The end of a `with` block puts back what was there before."""

    def __init__(self, hosts: list[str] | None, settings: str) -> None:
        self._hosts = hosts
        self._previous = _current
        self._pacing = Pacing(settings, is_unchanged=True)
        self._patches: list[tuple[type, str, Any, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if _current is self and self._previous:
            self._previous.activate()
        self.uninstall()

    def activate(self) -> None:
        global _current
        uninstall()
        _current = self
        for library, adapter in _ADAPTERS.items():
            when_imported(library, functools.partial(self._adapt, adapter))

    def uninstall(self) -> None:
        """Calls that are under way are still paced."""
        global _current
        if _current is self:
            _current = None
        while self._patches:
            owner, name, original, patched = self._patches.pop()
            # If another library has wrapped it since, it stays, and passes each call on.
            if owner.__dict__.get(name) is patched:
                setattr(owner, name, original)

    def pacing_for(self, url: object) -> Pacing | None:
        """None if a request for this URL is to be left alone."""
        if _current is not self or is_in_attempt.get():
            return None
        is_named = self._hosts is None or _native.covers(self._hosts, str(url))
        return self._pacing if is_named else None

    def patch(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        patched = functools.wraps(original)(wrap(original))
        setattr(owner, name, patched)
        self._patches.append((owner, name, original, patched))

    def _adapt(self, adapter: str, library: Any) -> None:
        if _current is self:
            importlib.import_module(f"paceline._{adapter}").install(self, library)


_current: Installation | None = None


def install(hosts: str | Iterable[str] | None = None, **settings: Unpack[Settings]) -> Installation:
    """Paces every request that httpx, requests or aiohttp makes, or those to the `hosts` named.

    A host is written `api.example.com`, `api.example.com:8443` or `*.example.com`.
    A second call replaces the first.
    """
    names = [hosts] if isinstance(hosts, str) else None if hosts is None else list(hosts)
    _native.covers(names or [], "")
    installation = Installation(names, checked(settings))
    installation.activate()
    return installation


def uninstall() -> None:
    """Undoes `install`."""
    if _current:
        _current.uninstall()
