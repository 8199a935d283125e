"""How to pace: a client's settings, and what is said of single calls."""

import atexit
import contextlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Literal, TypedDict, get_args

from . import _native

atexit.register(_native.close)

Priority = Literal["high", "normal", "low"]
Duration = float | timedelta | str

# The headers that `options` adds to each call, for the native code alone.
steering: ContextVar[dict[str, str] | None] = ContextVar("steering", default=None)


class Settings(TypedDict, total=False):
    """None is needed. Each may also be written as the command's flag of that name is."""

    limits: str | Sequence[str]
    concurrency: int
    profile: str | os.PathLike[str]
    reserve: float | str
    max_wait: Duration
    idempotent: bool
    quota: str
    priority: Priority
    slots: int
    store: str | os.PathLike[str]
    require_store: bool


def checked(settings: Settings) -> str:
    """The settings as the native code takes them. Equal ones share a pacer."""
    if unknown := settings.keys() - Settings.__annotations__.keys():
        known = ", ".join(Settings.__annotations__)
        raise TypeError(f"{min(unknown)} is not one of Paceline's settings: {known}")
    plain = {key: _plain(value) for key, value in settings.items() if value is not None}
    text = json.dumps(plain, sort_keys=True, default=repr)
    _native.check(text)
    return text


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # JSON has no such numbers. As text they get an error that names their key.
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def options(
    *, priority: Priority | None = None, cost: float | None = None, max_wait: Duration | None = None
) -> Iterator[None]:
    """Applies to each paced call that this thread or task makes within it, also through an SDK."""
    if priority not in (None, *get_args(Priority)):
        raise ValueError("priority: a priority is high, normal or low")
    if max_wait is not None:
        _native.check_duration(str(_plain(max_wait)))
    if cost is not None and not (isinstance(cost, (int, float)) and 0 <= cost < math.inf):
        raise ValueError("cost: write a number that is not negative")
    stated = {"paceline-priority": priority, "paceline-cost": cost, "paceline-max-wait": max_wait}
    headers = {name: str(_plain(value)) for name, value in stated.items() if value is not None}
    token = steering.set((steering.get() or {}) | headers)
    try:
        yield
    finally:
        steering.reset(token)
