"""Sends HTTP requests as fast as a rate-limited API allows, without being refused.

Use `paceline.httpx.Transport`, `paceline.httpx.AsyncTransport` or `paceline.requests.Session`.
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
from ._settings import Settings

__all__ = [
    "Error",
    "RateLimitedError",
    "Settings",
    "StoreError",
    "TooLargeError",
    "UnknownOutcomeError",
    "UnreachableError",
]


def __getattr__(name: str) -> ModuleType:
    """Imports an adapter on first use, since its host library may not be installed."""
    if name in ("httpx", "requests"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
