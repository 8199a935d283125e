"""Waits for a call's next step, in a thread, a greenlet, asyncio or trio.

The native threads must never take the GIL, so one Python thread relays their wake-ups to whatever
cannot simply block.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from . import _native

numbers = itertools.count(1)
_wakers: dict[int, Callable[[], object]] = {}
_logger = logging.getLogger("paceline")


def next_step(call: _native.Call) -> _native._Step:
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("socket"):
        return _next_step_in_greenlet(call)
    earlier = _interrupt()
    while not (step := call.wait()):
        _log(call)
        # Only the main thread gets Ctrl-C, and it may then wait for this one to end.
        if (interrupt := _interrupt()) and interrupt != earlier:
            raise KeyboardInterrupt
    return step


def _next_step_in_greenlet(call: _native.Call) -> _native._Step:
    due, loop = import_module("gevent.event").Event(), import_module("gevent").get_hub().loop
    with _waker(lambda: loop.run_callback_threadsafe(due.set)) as number:
        while not (step := call.poll(number)):
            _log(call)
            # With no timer running, the hub would think that nothing can wake it.
            due.wait(timeout=1)
            due.clear()
        return step


async def next_step_async(call: _native.Call) -> _native._Step:
    library: Any
    if loop := asyncio_loop():
        library, call_soon = sys.modules["asyncio"], loop.call_soon_threadsafe
    else:
        library = sys.modules["trio"]
        call_soon = library.lowlevel.current_trio_token().run_sync_soon
    due = library.Event()
    # trio's events cannot be cleared, so the waker sets whichever is the newest.
    with _waker(lambda: call_soon(lambda: due.set())) as number:
        while not (step := call.poll(number)):
            _log(call)
            await due.wait()
            due = library.Event()
        return step


def asyncio_loop() -> Any:
    """None under trio."""
    try:
        return sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return None


def _log(call: _native.Call) -> None:
    if notice := call.long_wait():
        text, is_stall = notice
        _logger.log(logging.WARNING if is_stall else logging.INFO, "Paceline is %s", text)


def _interrupt() -> int | None:
    """The id of the KeyboardInterrupt that the main thread is handling, or has ended with."""
    return _interrupt_at(time.monotonic_ns() // 50_000_000)


@functools.lru_cache(maxsize=1)
def _interrupt_at(tick: int) -> int | None:
    """Once in each tick, since it takes a look at every thread."""
    main = threading.main_thread()
    error: Any = sys._current_exceptions().get(main.ident or 0)
    if isinstance(error, tuple):  # Before Python 3.12.
        error = error[1]
    if not main.is_alive():
        error = getattr(sys, "last_value", None)
    return id(error) if isinstance(error, KeyboardInterrupt) else None


@contextlib.contextmanager
def _waker(wake: Callable[[], object]) -> Iterator[int]:
    _start_relay(os.getpid())
    number = next(numbers)
    _wakers[number] = wake
    try:
        yield number
    finally:
        del _wakers[number]


@functools.cache
def _start_relay(process_id: int) -> None:
    """Once in each process, since a thread does not survive `fork`. It must be a real thread."""
    monkey = sys.modules.get("gevent.monkey")
    start = monkey.get_original("_thread", "start_new_thread") if monkey else None
    (start or _thread.start_new_thread)(_relay, ())


def _relay() -> None:
    while True:
        if wake := _wakers.get(_native.next_due()):
            with contextlib.suppress(Exception):  # Its loop has closed.
                wake()
