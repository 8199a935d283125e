"""Each stated limit, tried from both sides under caps on memory and processor time."""

import gzip
import http.client
import json
import os
import resource
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from running import PACELINE, Case

MIB = 1 << 20
CPU_SECONDS = 90  # For a build with no optimisation.
DEEP = "[" * 400_000 + "]" * 400_000


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (2048 * MIB, 2048 * MIB))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        for _ in range(0, length := int(self.headers["Content-Length"] or 0), MIB):
            length -= len(self.rfile.read(min(length, MIB)))
        self.send_response(302 if self.path == "/loop" else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/loop")
        if self.path == "/bomb":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if self.path == "/endless":
            self.wfile.write(b"[")
            for _ in range(4096):
                self.wfile.write(b" " * MIB)
        self.wfile.write(self.server.bodies.get(self.path, b"{}"))

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Limits(Case):
    def setUp(self):
        super().setUp()
        self.api = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        self.api.bodies, self.api.handle_error = {}, lambda *_: None
        threading.Thread(target=self.api.serve_forever, daemon=True).start()
        self.addCleanup(self.api.shutdown)
        self.url = f"http://127.0.0.1:{self.api.server_port}"

    def capped(self, command, code, says, most_mb=120):
        """Runs a line of shell, in which $P is the binary and $URL the API."""
        # A child's peak starts from its parent's size, so a small program takes the measure.
        timed = f"/usr/bin/time --quiet --format %M --output peak {PACELINE}"
        env = {**self.env, "PATH": os.environ["PATH"], "P": timed, "URL": self.url}
        options = {"cwd": self.work, "env": env, "capture_output": True, "preexec_fn": cap}
        done = subprocess.run(command, shell=True, timeout=300, check=False, **options)
        said = done.stderr.decode()[-2000:]
        self.assertEqual(done.returncode, code, said)
        self.assertIn(says, said)
        self.assertLess(int((self.work / "peak").read_text()) / 1024, most_mb, command)

    def write(self, name, text):
        (self.work / name).write_text(text)

    def test_a_line_for_send(self):
        self.capped("(echo $URL; head -c 300M /dev/zero; echo; echo $URL) | $P send", 3, "2 ok")
        self.write("in", json.dumps({"url": self.url, "body": "x" * 15 * MIB}))
        self.capped("$P send in", 0, "1 ok", most_mb=250)

    def test_an_answer_s_size(self):
        self.api.bodies["/bomb"] = gzip.compress(b" " * MIB) * 2048
        for path in ("endless", "bomb"):
            self.capped(f"echo $URL/{path} | $P send", 3, "over 64 MiB", most_mb=300)
            self.capped(f"$P export $URL/{path} -o {path}.jsonl", 1, "over 64 MiB", most_mb=300)
        records = [{"id": n, "text": "x" * 60_000} for n in range(1001)]
        self.api.bodies["/large"] = json.dumps({"data": records, "has_more": False}).encode()
        self.capped("$P export $URL/large -o out.jsonl", 0, "1001 records", most_mb=400)

    def test_nesting(self):
        self.api.bodies["/deep"] = f'{{"data":[{{"id":1,"a":{DEEP}}}],"has_more":false}}'.encode()
        self.capped("$P export $URL/deep -o out.csv", 0, "1 record")
        self.write("in.jsonl", f'{{"a":{DEEP}}}')
        self.capped("$P import in.jsonl $URL/deep", 0, "1 done")
        self.write("template", "[" * 33 + "1" + "]" * 33)
        self.capped("$P import in.jsonl $URL --template @template", 2, "more than 32 deep")

    def test_redirects(self):
        self.capped("echo $URL/loop | $P send", 3, "more than 10 times")

    def test_a_row(self):
        for name, text in [("in.csv", 'a,b\n1,"'), ("in.json", '[{"a":"')]:
            self.write(name, text + "x" * 150 * MIB)
            self.capped(f"$P import {name} $URL", 2, "over 1 MiB")
        self.write("in.csv", "id,text\n1," + "x" * (MIB - 100))
        self.capped("$P import in.csv $URL", 0, "1 done")

    def test_a_workbook_s_expansion(self):
        with zipfile.ZipFile(self.work / "in.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
            workbook.writestr("xl/sharedStrings.xml", b" " * 300 * MIB)
        self.capped("$P import in.xlsx $URL", 2, "expands to over 100 times")

    def test_an_export_s_fields(self):
        for count, name, code, says in [
            (1999, "a.sqlite", 0, "1 record"),
            (2000, "b.sqlite", 1, "over 1,999"),
            (16_384, "c.csv", 0, "1 record"),
            (16_385, "d.csv", 1, "over 16,384"),
        ]:
            record = {"id": 1} | {f"f{n}": n for n in range(count - 1)}
            self.api.bodies["/wide"] = json.dumps({"data": [record], "has_more": False}).encode()
            self.capped(f"$P export $URL/wide -o {name}", code, says)

    def test_what_is_read_whole(self):
        self.capped("$P explain < /dev/zero", 2, "over 16 MiB")
        self.capped("$P send --profile /dev/zero", 2, "over 1 MiB")
        self.capped("echo $URL | $P send --bearer-command yes", 1, "over 64 KiB")

    def start(self, *args):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        env = {**self.env, "SECRET": "not-a-secret"}
        command = [PACELINE, *args, "--listen", "0"]
        server = self.enterContext(subprocess.Popen(command, env=env, preexec_fn=cap, **pipes))  # noqa: PLW1509
        self.addCleanup(server.kill)
        url = [it for it in server.stderr.readline().split() if it.startswith("http://")][-1]
        return server, urlsplit(url.rstrip(".")).netloc

    def post(self, address, length, body=None, **headers):
        connection = http.client.HTTPConnection(address, timeout=300)
        self.addCleanup(connection.close)
        connection.request("POST", "/", body, {"Content-Length": length, **headers})
        return connection.getresponse().status

    def assert_small(self, server):
        status = Path(f"/proc/{server.pid}/status").read_text()
        self.assertLess(int(status.partition("VmHWM:")[2].split()[0]) / 1024, 120)

    def test_a_request_to_the_proxy(self):
        proxy, address = self.start("proxy", self.url)
        self.assertEqual(self.post(address, 300 * MIB, (b"x" * MIB for _ in range(300))), 200)
        self.assertEqual(self.post(address, 4097 * MIB), 400)
        self.assertEqual(self.post(address, 0, Long="x" * 60_000), 200)
        self.assertEqual(self.post(address, 0, Long="x" * 66_000), 431)
        self.assert_small(proxy)

    def test_a_webhook_s_body(self):
        receiver, address = self.start(
            "webhooks", "serve", "--scheme", "novavms", "--secret-env", "SECRET"
        )
        self.assertEqual(self.post(address, MIB, b"x" * MIB), 401)
        self.assertEqual(self.post(address, MIB + 1), 413)
        self.assert_small(receiver)
