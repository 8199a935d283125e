"""An API that any of the clients takes for its own, under one of six conditions."""

import json
import math
import re
import ssl
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MESSAGE = {"role": "assistant", "content": "Hello"}
# Enough of every vendor's answer for its SDK to accept it.
ANSWER = {
    "id": "1",
    "ok": True,
    "color": "ffffff",
    "model": "small",
    "choices": [{"index": 0, "finish_reason": "stop", "message": MESSAGE}],
    "content": [{"type": "text", "text": "Hello"}],
}


@dataclass(frozen=True)
class Condition:
    title: str
    steps: int = 6
    latency: float = 0.02
    # So many requests in a window of so many seconds.
    limit: tuple[int, float] | None = None
    # What becomes of the first try of the second write, and of the second read.
    fault: str | None = None
    is_behind_proxy: bool = False


CONDITIONS = {
    "free": Condition("No limit"),
    "limit": Condition("A limit", steps=12, limit=(3, 3)),
    # A wait and an answer together outlast a timeout of 10 or 15 s, and neither does alone.
    "slow": Condition("Slow answers", steps=3, latency=7, limit=(1, 16)),
    "500": Condition("A passing 500", fault="500"),
    "lost": Condition("A lost answer", fault="lost"),
    "proxy": Condition("A company proxy", is_behind_proxy=True),
}


class Api(ThreadingHTTPServer):
    """It takes no notice of idempotency keys, so a write that is sent twice is stored twice."""

    def __init__(self, condition: Condition, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.condition = condition
        self.lock = threading.Lock()
        self.window_end, self.spent = 0.0, 0
        self.tries: Counter[str] = Counter()
        self.done: Counter[str] = Counter()
        self.refused = 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """Clients hang up."""

    def repeated_writes(self) -> int:
        return sum(count - 1 for step, count in self.done.items() if step.startswith("write"))

    def spend(self) -> tuple[bool, dict[str, object]]:
        if not self.condition.limit:
            return True, {}
        size, window = self.condition.limit
        now = time.time()
        if now >= self.window_end:
            self.window_end, self.spent = now + window, 0
        self.spent += 1
        headers: dict[str, object] = {
            "X-RateLimit-Limit": size,
            "X-RateLimit-Remaining": max(0, size - self.spent),
            "X-RateLimit-Reset": math.ceil(self.window_end),
        }
        if self.spent > size:
            self.refused += 1
            headers["Retry-After"] = math.ceil(self.window_end - now)
        return self.spent <= size, headers

    def take(self, step: str) -> tuple[int | None, dict[str, object]]:
        """The status, or None to hang up, and the headers."""
        with self.lock:
            is_allowed, headers = self.spend()
            if not is_allowed:
                return 429, headers
            self.tries[step] += 1
            is_faulty = step in ("write-2", "read-3") and self.tries[step] == 1
            if is_faulty and self.condition.fault == "500":
                return 500, headers
            self.done[step] += 1
        time.sleep(self.condition.latency)
        return None if is_faulty and self.condition.fault == "lost" else 200, headers


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Api

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        step = re.search(r"(read|write)-\d+", self.path + sent)
        if not step or self.path.endswith(".git/HEAD"):
            return self.answer(404, {}, "")
        status, headers = self.server.take(step[0])
        if status is None:
            self.close_connection = True
        elif status != 200:
            error = {"type": "error", "message": self.responses[status][0]}
            self.answer(status, headers, json.dumps({"ok": False, "error": error}))
        elif ".git/" in self.path:
            self.answer(200, headers, "1" * 40 + "\trefs/heads/main\n")
        else:
            self.answer(200, headers, json.dumps(ANSWER))

    do_POST = do_GET

    def answer(self, status: int, headers: dict[str, object], body: str) -> None:
        self.send_response(status)
        kind = "application/json" if body.startswith("{") else "text/plain"
        for name, value in {**headers, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: Any) -> None:
        pass
