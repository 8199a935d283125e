"""Another program on the client's key, which spends a share of the quota evenly."""

import http.client
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

from . import ArenaError
from .definition import Definition
from .policy import scale_count
from .score import Entry
from .server import HOST


def _rate(limiter: Definition, share: float) -> float:
    return share * min(policy.limit / policy.window_s for policy in limiter.policies)


def left_over(limiter: Definition, share: float) -> Definition:
    """The client's part of the limiter. Even spending leaves a bucket's burst whole."""
    rate = _rate(limiter, share)
    policies = tuple(
        replace(policy, limit=max(1, round(policy.limit - rate * policy.window_s)))
        for policy in limiter.policies
    )
    return replace(limiter, policies=policies, requests=scale_count(limiter.requests, 1 - share))


@contextmanager
def spending(port: int, limiter: Definition, share: float) -> Iterator[list[Entry]]:
    """Spends until the block ends. Yields the list to which it adds its own requests."""
    sent: list[Entry] = []
    if not share:
        yield sent
        return
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(_spend, port, 1 / _rate(limiter, share), sent, stop)
        try:
            # A head start of one window, or the client would have the first one almost to itself.
            time.sleep(max(it.window_s if it.kind != "bucket" else 0 for it in limiter.policies))
            yield sent
        finally:
            stop.set()
    if error := work.exception():
        raise ArenaError(f"the other spender failed: {error}")


def _spend(port: int, interval_s: float, sent: list[Entry], stop: threading.Event) -> None:
    """Keeps to its schedule and never retries."""
    start = time.monotonic()
    while not stop.wait(start + len(sent) * interval_s - time.monotonic()):
        with closing(http.client.HTTPConnection(HOST, port, timeout=10)) as connection:
            before = time.time()
            connection.request("GET", "/other")
            response = connection.getresponse()
            response.read()
        sent.append(Entry((before + time.time()) / 2, response.status, []))


def without(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    """The log less the other spender's requests.

    Logs do not say who asked, so each takes away the nearest entry with its status. The counts
    are exact, and a time can be off by no more than one of its requests took.
    """
    own = list(entries)
    for other in others:
        alike = [entry for entry in own if entry.status == other.status]
        if not alike:
            raise ArenaError("the limiter's log lacks a request of the other spender")
        own.remove(min(alike, key=lambda entry: abs(entry.time - other.time)))
    return own
