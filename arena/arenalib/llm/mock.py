"""What the two mock APIs share: the sizes of the limits, slow answers and the HTTP server."""

import json
import random
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ..server import HOST
from .bucket import MINUTE_S
from .prompts import Prompt
from .score import Call, Target

IDEAL_S = 40
REQUESTS_PER_MINUTE = {"small": 5000, "medium": 3000, "large": 500}
QUICKEST_S, SLOWEST_S = 0.5, 8.0
ANSWER = ["It", " is", " so."]


@dataclass(frozen=True)
class Reply:
    """`body` is a JSON object, or else server-sent events."""

    status: int
    headers: dict[str, object]
    body: dict[str, Any] | Iterable[str]


class Vendor(ABC):
    """Token limits are sized so that a perfect client sends each model's prompts in IDEAL_S."""

    path: str

    def __init__(self, prompts: list[Prompt], seed: int) -> None:
        self.lock, self.random = threading.Lock(), random.Random(seed)
        self.calls: list[Call] = []
        totals: Counter[str] = Counter()
        for prompt in prompts:
            totals[prompt.model] += self.cost(prompt)
        largest = max(map(self.cost, prompts))  # Even a small batch's buckets must hold it.
        self.tokens_per_minute = {
            model: max(largest, round(total * MINUTE_S / (MINUTE_S + IDEAL_S) / 1000) * 1000)
            for model, total in totals.items()
        }

    @abstractmethod
    def cost(self, prompt: Prompt) -> int:
        """What admitting the prompt takes from the token bucket that binds."""

    @abstractmethod
    def answer(self, prompt: Prompt, stream: bool) -> Reply:
        """Admits or refuses the prompt. It is called from many threads."""

    def record(self, prompt: Prompt, status: int) -> None:
        call = Call(time.monotonic(), prompt.number, prompt.model, status, self.cost(prompt))
        self.calls.append(call)

    def answer_time_s(self) -> float:
        """Half of the answers take under a second, and a few take far longer."""
        slowness = self.random.random() ** 2
        return float(QUICKEST_S ** (1 - slowness) * SLOWEST_S**slowness)

    def offered(self, model: str, seconds: float) -> float:
        return self.tokens_per_minute[model] * (MINUTE_S + seconds) / MINUTE_S


def spread(events: list[str], seconds: float) -> Iterator[str]:
    for event in events:
        time.sleep(seconds / len(events))
        yield event


@contextmanager
def mocked(vendor: Vendor) -> Iterator[Target]:
    with _Server(vendor) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://{HOST}:{server.server_port}"
            yield Target(url, "tokens", vendor.calls.copy, vendor.offered)
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, vendor: Vendor) -> None:
        super().__init__((HOST, 0), _Handler)
        self.vendor = vendor


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client that runs out of time is stopped mid-answer.
            super().handle()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass

    def do_POST(self) -> None:
        vendor = self.server.vendor
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            body = json.loads(content)
            prompt = Prompt.from_body(body)
        except (ValueError, LookupError, TypeError, AttributeError):
            self._send(Reply(400, {}, {"error": {"message": "not one of the batch's prompts"}}))
            return
        if self.path == vendor.path and prompt.model in vendor.tokens_per_minute:
            self._send(vendor.answer(prompt, bool(body.get("stream"))))
        else:
            self._send(Reply(404, {}, {"error": {"message": "no such path or model"}}))

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, str(value))
        if isinstance(reply.body, dict):
            content = json.dumps(reply.body).encode()
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            return
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in reply.body:
            self._send_chunk(f"{event}\n\n")
        self._send_chunk("")

    def _send_chunk(self, text: str) -> None:
        self.wfile.write(f"{len(text.encode()):x}\r\n{text}\r\n".encode())
