"""A small API that allows 20 requests a second, and keeps what it was sent."""

import gzip
import json
import re
import ssl
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LIMIT = 20


class LimitedApi(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, certificate=None, key=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            options = {"server_side": True, "do_handshake_on_connect": False}
            self.socket = context.wrap_socket(self.socket, **options)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        self.lock, self.window_end, self.spent = threading.Lock(), 0, 0
        self.accepted, self.refused, self.bodies = Counter(), 0, []
        self.paths, self.headers = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients here hang up on purpose."""

    def spend(self, path, headers, body):
        with self.lock:
            if time.monotonic() >= self.window_end:
                self.window_end, self.spent = time.monotonic() + 1, 0
            self.spent += 1
            is_allowed = self.spent <= LIMIT
            self.accepted[path] += is_allowed
            self.refused += not is_allowed
            self.bodies.append(body)
            self.paths.append(path)
            self.headers.append(headers)
            return is_allowed, {
                "RateLimit-Limit": LIMIT,
                "RateLimit-Remaining": max(0, LIMIT - self.spent),
                "RateLimit-Reset": 1,
            }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # It also stands in for a proxy, which is sent whole URLs.
        self.path = re.sub("^http://[^/]*", "", self.path)
        if self.path.startswith(("/seen/", "/next/held/")):
            return self.answer_freely()
        is_allowed, self.quota = self.server.spend(self.path, self.headers, sent)
        kind, count = self.path.split("/")[1], self.server.accepted[self.path]
        if not is_allowed:
            self.answer(429, {})
        elif kind == "lost":
            self.close_connection = True
        elif kind == "busy" and count == 1:
            self.answer(429, {}, {"Retry-After": 1})
        elif kind == "disguised" and count == 1:
            self.answer(200, {"errors": [{"extensions": {"code": "THROTTLED"}}]})
        elif kind in ("303", "307"):
            self.answer(int(kind), {}, {"Location": self.path[4:]})
        elif kind == "closed":
            self.answer(429, {}, {"Retry-After": 30})
        elif kind == "events":
            self.stream(["data: first\n\n", "data: second\n\n"], "text/event-stream")
        elif kind == "watch":
            self.stream(['{"n":1}\n', '{"n":2}\n'], "application/json")
        elif kind == "held":
            self.wait_for_next()
            self.answer(200, {"path": self.path})
        elif kind == "chat":
            self.answer(200, {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]})
        elif kind == "users":
            # As on GitHub, a record's URL is absolute, and clients follow it.
            self.answer(200, {"login": self.path[7:], "url": self.server.url + self.path})
        else:
            self.answer(200, {"path": self.path})

    do_POST = do_GET

    def answer_freely(self):
        """For a test's own questions, which spend nothing: the headers of each request for a path."""
        with self.server.lock:
            self.server.accepted[self.path] += self.path.startswith("/next/")
            seen = zip(self.server.paths, self.server.headers)
            found = [dict(headers) for path, headers in seen if f"/seen{path}" == self.path]
        self.quota = {}
        self.answer(200, found)

    def wait_for_next(self):
        patience = time.monotonic() + 20
        while not self.server.accepted[f"/next{self.path}"]:
            assert time.monotonic() < patience
            time.sleep(0.01)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in (self.quota | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, content, headers=None):
        body, headers = json.dumps(content).encode(), dict(headers or {})
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.begin(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **headers}
        )
        self.wfile.write(body)

    def stream(self, pieces, kind):
        """Each piece but the first waits until the client has asked for /next."""
        self.begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        for index, piece in enumerate([*pieces, ""]):
            if index:
                self.wait_for_next()
            self.wfile.write(f"{len(piece):x}\r\n{piece}\r\n".encode())

    def log_message(self, *_):
        pass
