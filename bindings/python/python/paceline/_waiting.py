"""Waits for a call's next step in asyncio.

The native threads must never take the GIL, so one Python thread relays their wake-ups.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import threading

from . import _native

_numbers = itertools.count()
_waiting: dict[int, tuple[asyncio.AbstractEventLoop, asyncio.Event]] = {}


def _relay() -> None:
    while True:
        if waiter := _waiting.get(_native.next_due()):
            loop, due = waiter
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(due.set)


@functools.cache
def _start_relay(process_id: int) -> None:
    """Once in each process, since a thread does not survive `fork`."""
    threading.Thread(target=_relay, name="paceline", daemon=True).start()


async def next_step(call: _native.Call) -> "_native._Step":
    number = next(_numbers)
    if step := call.poll(number):
        return step
    _start_relay(os.getpid())
    due = asyncio.Event()
    _waiting[number] = asyncio.get_running_loop(), due
    try:
        while not (step := call.poll(number)):
            await due.wait()
            due.clear()
        return step
    finally:
        del _waiting[number]
