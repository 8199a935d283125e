"""Sends HTTP requests as fast as a rate-limited API allows, without being refused.

Call `paceline.install()` to pace a whole program. To pace one client, use `paceline.httpx`,
`paceline.requests` or `paceline.aiohttp`.
"""

import importlib
from types import ModuleType

from ._errors import (
    Error,
    RateLimitedError,
    StoreError,
    TooLargeError,
    UnknownOutcomeError,
    UnreachableError,
)
from ._install import install, uninstall
from ._settings import Settings, options
from ._status import LimitStatus, QuotaStatus, status, waited

__all__ = [
    "Error",
    "LimitStatus",
    "QuotaStatus",
    "RateLimitedError",
    "Settings",
    "StoreError",
    "TooLargeError",
    "UnknownOutcomeError",
    "UnreachableError",
    "install",
    "options",
    "status",
    "uninstall",
    "waited",
]


def __getattr__(name: str) -> ModuleType:
    """Imports an adapter on first use, since its host library may not be installed."""
    if name in ("aiohttp", "httpx", "requests"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
