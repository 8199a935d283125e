"""Starts other people's servers on loopback."""

import csv
import json
import socket
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing
from pathlib import Path

from running import CACHE, Case

BIN = CACHE / "servers/venv/bin"
CONDA = CACHE / "limiters/conda/bin"
APPS = Path(__file__).with_name("servers")
LOOPBACK = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]


class RealServer(Case):
    def setUp(self):
        super().setUp()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def prepare(self, *command):
        subprocess.run(command, cwd=self.work, check=True, capture_output=True, timeout=120)

    def start(self, *command):
        log = self.enterContext((self.work / "server.log").open("w"))
        server = subprocess.Popen(list(map(str, command)), cwd=self.work, stdout=log, stderr=log)
        self.enterContext(server)
        self.addCleanup(server.terminate)
        for _ in range(1200):
            self.assertIsNone(server.poll(), (self.work / "server.log").read_text())
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        self.fail("the server did not start")

    def start_kinto(self):
        """Starts Kinto, with a bucket named shop."""
        (self.work / "kinto.ini").write_text(
            f"[server:main]\nuse = egg:waitress#main\nhost = 127.0.0.1\nport = {self.port}\n"
            "[app:main]\nuse = egg:kinto\nkinto.paginate_by = 100\n"
            "kinto.userid_hmac_secret = test\nmultiauth.policies = basicauth\n"
            "kinto.bucket_create_principals = system.Everyone\n"
            "kinto.bucket_write_principals = system.Everyone\n"
            # A line for each request.
            "[loggers]\nkeys = root\n[logger_root]\nlevel = INFO\nhandlers = out\n"
            "[handlers]\nkeys = out\n[formatters]\nkeys = names\n"
            "[handler_out]\nclass = StreamHandler\nformatter = names\n"
            "[formatter_names]\nformat = %(name)s %(message)s\n"
        )
        self.start(BIN / "pserve", "kinto.ini")
        self.call("PUT", "/v1/buckets/shop", {})

    def start_nginx(self, server):
        """Starts nginx with TLS, which logs each request to seen.log."""
        (self.work / "nginx.conf").write_text(f"""
            user daemon; daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                log_format seen '$server_protocol $connection $uri';
                access_log seen.log seen;
                client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                scgi_temp_path temp; uwsgi_temp_path temp;
                server {{
                    listen 127.0.0.1:{self.port} ssl; http2 on;
                    ssl_certificate server.pem; ssl_certificate_key server.key;
                    {server}
                }}
            }}""")
        self.start(CONDA / "nginx", "-p", self.work, "-c", "nginx.conf", "-e", "stderr")
        self.url = f"https://127.0.0.1:{self.port}"

    def make_certificate(self, name, *options):
        self.prepare(
            *[CONDA / "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"],
            *["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}", *options],
        )

    def call(self, method, path, body=None, headers=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def write_lines(self, name, records):
        (self.work / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    def export(self, path, *flags):
        said = self.paceline("export", self.url + path, "-o", "out.jsonl", "--restart", *flags)
        self.assertIn("Complete: ", said.stderr)
        return [json.loads(line) for line in (self.work / "out.jsonl").read_text().splitlines()]

    def outcomes(self):
        with (self.work / "in.results.csv").open(encoding="utf-8-sig") as results:
            return [row["outcome"] for row in csv.DictReader(results)]

    def query(self, database, sql):
        with closing(sqlite3.connect(self.work / database)) as connection:
            return connection.execute(sql).fetchall()
