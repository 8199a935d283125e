"""Scores a batch of prompts from what the server saw."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    """One request. `cost` is in the unit of the limit that binds."""

    time: float
    prompt: int
    model: str
    status: int
    cost: int


@dataclass(frozen=True)
class Target:
    """A running API.

    `offered(model, seconds)` is how much of its binding limit a model has to give in that time.
    """

    url: str
    unit: str
    calls: Callable[[], list[Call]]
    offered: Callable[[str, float], float]


def score(target: Target, prompts: int, models: set[str], timeout_s: float) -> dict[str, object]:
    calls = target.calls()
    accepted = [call for call in calls if call.status == 200]
    rejected = sum(call.status == 429 for call in calls)
    times_accepted = Counter(call.prompt for call in accepted)
    lost = prompts - len(times_accepted)
    start = min((call.time for call in calls), default=0.0)
    elapsed = max((call.time for call in accepted), default=start) - start
    # Giving up early must not pay, so a batch with losses is held to the whole time allowed.
    span = max(timeout_s, elapsed) if lost else elapsed
    spent = sum({call.prompt: call.cost for call in accepted}.values())
    return {
        "prompts": prompts,
        "unit": target.unit,
        "quota_used": round(spent / sum(target.offered(model, span) for model in models), 3),
        "rejected_per_100": round(100 * rejected / len(accepted), 1) if accepted else None,
        "lost": lost,
        "paid_twice": sum(count > 1 for count in times_accepted.values()),
        "accepted": len(accepted),
        "rejected": rejected,
        "other": len(calls) - len(accepted) - rejected,
        "elapsed_s": round(elapsed, 1),
        "last_accepted_s": {
            call.model: round(call.time - start, 1)
            for call in sorted(accepted, key=lambda call: call.time)
        },
    }
