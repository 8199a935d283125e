"""Stands in for the hosts that the docs' examples name. It is an HTTPS proxy that answers every
request itself, and connects to nothing."""

import json
import re
import ssl
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

HOSTS = "DNS:*.example.com,DNS:api.openai.com"
LIMIT, WINDOW_S, PAGE = 100, 2, 100


def stamp(hours_ago):
    return (datetime.now(UTC) - timedelta(hours=hours_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


class ExampleApi(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.certificate, key = folder / "example.pem", folder / "example.key"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=example -days 1"
        extras = f"-addext subjectAltName={HOSTS} -addext basicConstraints=CA:FALSE"
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run(
            ["openssl", *request.split(), *extras.split(), *files], capture_output=True, check=True
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        self.lock, self.window_end, self.spent = threading.Lock(), 0, 0
        self.people = []
        self.orders = [
            {"id": n, "status": "open", "updated_at": stamp(300 - n)} for n in range(1, 244)
        ]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up without closing TLS."""

    def answer(self, method, path, query, body):
        if time.monotonic() >= self.window_end:
            self.window_end, self.spent = time.monotonic() + WINDOW_S, 0
        self.spent += 1
        if path == "/busy" or self.spent > LIMIT:
            spent = {"X-RateLimit-Limit": 60, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 12}
            return 429, {"error": {"code": "rate_limited"}}, spent | {"Retry-After": 12}
        left = max(1, round(self.window_end - time.monotonic() + 0.499))
        quota = {
            "RateLimit-Policy": f'"requests";q={LIMIT};w={WINDOW_S}',
            "RateLimit": f'"requests";r={LIMIT - self.spent};t={left}',
        }
        return *self.serve(method, path, query, body), quota

    def serve(self, method, path, query, body):
        if path == "/token":
            return 200, {"access_token": "issued-token", "expires_in": 3600}
        if path.endswith("/completions"):
            return 200, {"id": "chat_1", "choices": [{"message": {"content": "Two."}}]}
        if path.endswith("/bulk"):
            return 200, {"created": len(json.loads(body)["people"])}
        if method == "POST":
            self.people.append({**json.loads(body), "id": len(self.people) + 1})
            return 201, self.people[-1]
        if one := re.search(r"/(\w+)/(\d+)$", path):
            if (method, one[1]) == ("PATCH", "orders"):
                self.orders[int(one[2]) - 1] |= {**json.loads(body), "updated_at": stamp(0)}
            return 200, {"id": int(one[2])}
        records = [{"id": n, "key": f"K-{n}"} for n in (1, 2, 3)]
        if path.endswith("/people"):
            records = [it for it in self.people if it.get("email") == query["email"]]
        if path.endswith("/orders"):
            records = [
                it for it in self.orders if it["updated_at"] >= query.get("updated_since", "")
            ]
        start = int(query.get("cursor", "c0")[1:])
        has_more = start + PAGE < len(records)
        cursor = f"c{start + PAGE}" if has_more else None
        return 200, {"data": records[start:][:PAGE], "has_more": has_more, "next_cursor": cursor}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as secured:
            Handler(secured, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        with self.server.lock:
            answer = self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), body)
        status, content, headers = answer
        content = json.dumps(content, separators=(",", ":")).encode()
        self.send_response(status)
        headers |= {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
