"""Makes the attempts that the native code asks for, with any of the host libraries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

from . import _native
from ._errors import error_for
from ._settings import steering
from ._waiting import asyncio_loop, next_step, next_step_async, numbers

# Set while an attempt is made, so that `install` does not pace it a second time.
is_in_attempt: ContextVar[bool] = ContextVar("is_in_attempt", default=False)


def change_headers(headers: MutableMapping[str, Any], changes: _native._Changes) -> None:
    for name, value in changes:
        if value is None:
            headers.pop(name, None)
        else:
            headers[name] = value


class Pacing:
    """One client's settings, and those of its calls that wait."""

    def __init__(self, settings: str, is_unchanged: bool = False) -> None:
        self.settings = settings
        self.is_unchanged = is_unchanged
        self.closings = 0
        self.waiting: set[_native.Call] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pacing, (self.settings, self.is_unchanged)

    def close(self) -> None:
        """Ends the calls that have yet to be sent. Later ones are paced as usual."""
        self.closings += 1
        for call in list(self.waiting):
            call.close()


class Exchange:
    """One request and its attempts. Each host library has a subclass."""

    request: Any
    response: Any = None
    # The last attempt's error.
    cause: Exception | None = None

    def begin(
        self,
        pacing: Pacing,
        url: str,
        headers: Iterable[tuple[str | bytes, str | bytes]],
        body: bytes | None,
        retries_itself: bool = False,
    ) -> None:
        """A `body` of None can be sent only once."""
        self.pacing, self.closings = pacing, pacing.closings
        if stated := steering.get():
            headers = [*headers, *stated.items()]
        method, traits = self.request.method, (retries_itself, pacing.is_unchanged)
        try:
            self.call = _native.Call(pacing.settings, method, url, headers, body, traits)
        except _native.Failure as failure:
            if "URL" not in failure.args[1]:
                raise ValueError(failure.args[1]) from None
            raise error_for(failure, self.url_error(), self.request, None) from None

    def url_error(self) -> type[Exception]:
        raise NotImplementedError

    def general_error(self) -> type[Exception]:
        raise NotImplementedError

    def deliver(self, added: _native._Changes, watches_body: bool) -> Any:
        """The last response, with these headers. It closes the call, or sees that it is closed."""
        raise NotImplementedError

    def made_up(self, status: int, headers: list[tuple[str, str]], body: bytes) -> Any:
        """A response that no server gave."""
        raise NotImplementedError

    @contextlib.contextmanager
    def in_queue(self) -> Iterator[None]:
        self.pacing.waiting.add(self.call)
        try:
            if self.pacing.closings != self.closings:
                self.call.close()
            yield
        finally:
            self.pacing.waiting.discard(self.call)

    def answer_or_raise(self, failure: _native.Failure) -> Any:
        if response := failure.args[3]:
            return self.made_up(*response)
        host = type(self.cause) if self.cause else self.general_error()
        raise error_for(failure, host, self.request, self.cause) from self.cause


class SyncExchange(Exchange):
    def attempt(self, changes: _native._Changes) -> None:
        """Sends the request with these headers set or removed, and tells the call what came."""
        raise NotImplementedError

    def run(self) -> Any:
        token = is_in_attempt.set(True)
        try:
            while True:
                if not (step := self.call.step()):
                    with self.in_queue():
                        step = next_step(self.call)
                is_attempt, changes, watches_body = step
                if not is_attempt:
                    return self.deliver(changes, watches_body)
                self._discard()
                self.cause = None
                self.attempt(changes)
        except BaseException as error:
            self.call.close()
            self._discard()
            if not isinstance(error, _native.Failure):
                raise
            return self.answer_or_raise(error)
        finally:
            is_in_attempt.reset(token)

    def _discard(self) -> None:
        if self.response is not None:
            response, self.response = self.response, None
            response.close()


# Calls whose callers were cancelled while they were in flight, by event loop and number.
_abandoned: dict[tuple[Any, int], AsyncExchange] = {}


class AsyncExchange(Exchange):
    # An attempt that runs as a task, so that it can outlive its caller.
    _flight: Any = None
    _expiry: Any = None
    # The step that came while nobody waited.
    _step: _native._Step | None = None

    async def attempt(self, changes: _native._Changes) -> None:
        """Sends the request with these headers set or removed, and tells the call what came."""
        raise NotImplementedError

    async def close_response(self, response: Any) -> None:
        raise NotImplementedError

    def take_over(self, earlier: Any) -> None:
        """Makes an abandoned exchange's response fit for this one's caller."""

    async def run(self) -> Any:
        token = is_in_attempt.set(True)
        try:
            if self.call.repeats and (earlier := self._earlier(self.call.repeats)):
                with contextlib.suppress(_native.Failure):
                    return await earlier._drive()
            return await self._drive()
        except _native.Failure as failure:
            return self.answer_or_raise(failure)
        finally:
            is_in_attempt.reset(token)

    def _earlier(self, number: int) -> AsyncExchange | None:
        earlier = _abandoned.get((asyncio_loop(), number))
        if type(earlier) is not type(self) or earlier is None:
            return None
        del _abandoned[asyncio_loop(), number]
        earlier._expiry.cancel()
        self.take_over(earlier)
        return earlier

    async def _drive(self) -> Any:
        try:
            while True:
                if self._flight:
                    from asyncio import shield

                    await shield(self._flight)
                    self._flight = None
                step, self._step = self._step or self.call.step(), None
                if not step:
                    with self.in_queue():
                        step = await next_step_async(self.call)
                is_attempt, changes, is_marked = step
                if not is_attempt:
                    return self.deliver(changes, watches_body=is_marked)
                if self.response is not None:
                    await self._discard()
                self.cause = None
                if is_marked and (loop := asyncio_loop()):
                    self._flight = loop.create_task(self.attempt(changes))
                else:
                    await self.attempt(changes)
        except BaseException as error:
            if isinstance(error, Exception) or not self._keep_for_a_retry():
                await self._end()
            raise

    def _keep_for_a_retry(self) -> bool:
        loop, number = asyncio_loop(), next(numbers)
        seconds = self.call.abandon(number) if self._flight and loop else None
        if not seconds:
            return False

        def expire() -> None:
            if _abandoned.pop((loop, number), None):
                self._expiry = loop.create_task(self._end())

        def report(flight: Any) -> None:
            """The quota must hear of the answer now, whether or not a retry comes."""
            if (loop, number) not in _abandoned:
                return
            if flight.cancelled() or flight.exception():
                return expire()
            try:
                self._step = self.call.step()
            except _native.Failure:
                expire()

        _abandoned[loop, number] = self
        self._expiry = loop.call_later(seconds, expire)
        if not self._step:
            self._flight.add_done_callback(report)
        return True

    async def _end(self) -> None:
        self.call.close()
        if self._flight:
            self._flight.cancel()
        await self._discard()

    async def _discard(self) -> None:
        if self.response is not None:
            response, self.response = self.response, None
            await self.close_response(response)
