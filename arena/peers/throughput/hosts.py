"""Prints each Python binding's requests a second, and its host library's: throughput/hosts URL"""

import asyncio
import sys
import time
from collections.abc import Callable

import httpx
import paceline
import requests

URL, COUNT, ROUNDS, TASKS = sys.argv[1], 1000, 17, 8


def in_turn(client: httpx.Client | requests.Session) -> Callable[[], object]:
    return lambda: [client.get(URL).json() for _ in range(COUNT)]


def side_by_side(client: httpx.AsyncClient) -> Callable[[], object]:
    async def work() -> None:
        for _ in range(COUNT // TASKS):
            (await client.get(URL)).json()

    async def run() -> None:
        await asyncio.gather(*(work() for _ in range(TASKS)))

    return lambda: loop.run_until_complete(run())


def rate(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return COUNT / (time.perf_counter() - began)


loop = asyncio.new_event_loop()
transports = paceline.httpx
for name, bare, paced in [
    ("httpx", in_turn(httpx.Client()), in_turn(httpx.Client(transport=transports.Transport()))),
    ("requests", in_turn(requests.Session()), in_turn(paceline.requests.Session())),
    (
        "httpx-async",
        side_by_side(httpx.AsyncClient()),
        side_by_side(httpx.AsyncClient(transport=transports.AsyncTransport())),
    ),
]:
    for _ in range(ROUNDS):
        print(name, rate(bare), rate(paced))
