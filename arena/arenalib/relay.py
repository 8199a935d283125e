"""A loopback relay that makes a server seem far away."""

import argparse
import asyncio
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from .server import HOST

SEED = 1
BACKLOG = 1024
CHUNK_BYTES = 1 << 16
CHUNKS_IN_FLIGHT = 256


@dataclass(frozen=True)
class Latency:
    """The range of the delay in one direction, in milliseconds."""

    low_ms: int = 40
    high_ms: int = 160

    def __str__(self) -> str:
        return f"{self.low_ms}-{self.high_ms}"


def add_latency_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--latency",
        nargs="?",
        type=_parse,
        const=Latency(),
        metavar="MIN-MAX",
        help=f"delay each direction by this many milliseconds; alone: {Latency()}",
    )


def latency_flags(latency: Latency | None) -> list[str]:
    """The option again, to pass on to `arena run`."""
    return [f"--latency={latency}"] if latency else []


def _parse(text: str) -> Latency:
    low, _, high = text.partition("-")
    if not (low.isdecimal() and high.isdecimal() and int(low) <= int(high)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range of milliseconds such as 40-160")
    return Latency(int(low), int(high))


@contextmanager
def relayed(port: int, latency: Latency | None) -> Iterator[str]:
    """Yields the URL by which a client reaches `port`: directly if there is no latency."""
    if latency is None:
        yield f"http://{HOST}:{port}"
        return
    stop = threading.Event()
    with socket.create_server((HOST, 0), backlog=BACKLOG) as listener:
        thread = threading.Thread(
            target=asyncio.run, args=[_Relay(port, latency).run(listener, stop)]
        )
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}"
        finally:
            stop.set()
            thread.join()


class _Relay:
    def __init__(self, port: int, latency: Latency) -> None:
        self.port, self.latency, self.random = port, latency, random.Random(SEED)

    async def run(self, listener: socket.socket, stop: threading.Event) -> None:
        server = await asyncio.start_server(self._connect, sock=listener, backlog=BACKLOG)
        await asyncio.to_thread(stop.wait)
        server.close()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Without this, Nagle's algorithm would add a delay of its own to a second small write.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        writers = [writer]
        try:
            with suppress(ExceptionGroup, OSError, asyncio.CancelledError):
                server_reader, server_writer = await asyncio.open_connection(HOST, self.port)
                writers.append(server_writer)
                async with asyncio.TaskGroup() as tasks:
                    for source, sink in (reader, server_writer), (server_reader, writer):
                        # The queue lets chunks travel together, so their delays do not add up.
                        wire: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_FLIGHT)
                        tasks.create_task(self._receive(source, wire))
                        tasks.create_task(_deliver(wire, sink))
        finally:
            for each in writers:
                each.close()

    async def _receive(
        self, source: asyncio.StreamReader, wire: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        while True:
            try:
                chunk = await source.read(CHUNK_BYTES)
            except OSError:
                chunk = b""  # What came before a reset is still delivered.
            delay_ms = self.random.uniform(self.latency.low_ms, self.latency.high_ms)
            await wire.put((time.monotonic() + delay_ms / 1000, chunk))
            if not chunk:
                return


async def _deliver(wire: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter) -> None:
    while True:
        due, chunk = await wire.get()
        await asyncio.sleep(due - time.monotonic())
        if not chunk:
            sink.write_eof()
            return
        sink.write(chunk)
        await sink.drain()
