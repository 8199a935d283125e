"""What a program can see of its pacing."""

import json
from typing import Any, TypedDict

from . import _native


class LimitStatus(TypedDict):
    """One limit. `reset` is in seconds from now."""

    name: str
    scope: str
    unit: str
    limit: float
    remaining: float | None
    reset: float | None


class QuotaStatus(TypedDict):
    """One quota. `reason` says why its first request waits, and `wait` for how many seconds."""

    name: str
    limits: list[LimitStatus]
    in_flight: int
    waiting: int
    reason: str | None
    wait: float | None
    refusals: int


def status() -> list[QuotaStatus]:
    """Each quota that this process has used."""
    quotas: list[QuotaStatus] = json.loads(_native.status())
    return quotas


def waited(response: Any) -> float:
    """The seconds that a response's request spent in the queue and between attempts."""
    return float(response.headers.get("paceline-waited", 0))
