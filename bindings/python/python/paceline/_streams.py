"""Response bodies for httpx, whose start may have been read already."""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from . import _native


class Resumed:
    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.start = b""
        self.rest: Any = None
        self.watcher: _native.Call | None = None

    def read_start(self, wanted: int) -> bool:
        """Returns whether the body has ended."""
        self.rest = iter(self.stream)
        for piece in self.rest:
            self.start += piece
            if len(self.start) >= wanted:
                return False
        return True

    async def aread_start(self, wanted: int) -> bool:
        self.rest = aiter(self.stream)
        async for piece in self.rest:
            self.start += piece
            if len(self.start) >= wanted:
                return False
        return True

    def __iter__(self) -> Iterator[bytes]:
        if self.start:
            yield self.start
        for piece in self.rest or self.stream:
            if self.watcher:
                self.watcher.on_data(piece)
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self.start:
            yield self.start
        async for piece in self.rest or self.stream:
            if self.watcher:
                self.watcher.on_data(piece)
            yield piece

    def close(self) -> None:
        if self.watcher:
            self.watcher.close()
        self.stream.close()

    async def aclose(self) -> None:
        if self.watcher:
            self.watcher.close()
        await self.stream.aclose()


@functools.cache
def resumed_type(base: type) -> type[Resumed]:
    """httpx checks that a body has one of its own types."""
    return type("Resumed", (Resumed, base), {})
