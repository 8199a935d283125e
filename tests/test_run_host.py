"""Unchanged programs under `paceline run --host`, over HTTPS."""

import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from limited_api import LimitedApi
from real_server import RealServer
from running import CACHE, PACELINE

PROGRAMS = Path(__file__).with_name("programs")
PYTHON = CACHE / "programs/venv/bin/python"
CURL = ["curl", "--silent", "--show-error"]


def join(caller, server):
    def copy(source, target):
        with suppress(OSError), target:
            while piece := source.recv(65536):
                target.sendall(piece)

    for ends in [(caller, server), (server, caller)]:
        threading.Thread(target=copy, args=ends, daemon=True).start()


class RunHost(RealServer):
    def setUp(self):
        super().setUp()
        self.make_certificate("ca", "-addext", "keyUsage=keyCertSign")
        self.make_certificate(
            *["server", "-CA", "ca.pem", "-CAkey", "ca.key"],
            *["-addext", "subjectAltName=IP:127.0.0.1,DNS:api.test"],
            *["-addext", "basicConstraints=CA:FALSE"],
        )
        self.api = self.new_api()
        self.env |= {
            "PATH": os.environ["PATH"],
            "REQUESTS_CA_BUNDLE": str(self.work / "ca.pem"),
            "NO_PROXY": "localhost,127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_api(self):
        return self.enterContext(LimitedApi(self.work / "server.pem", self.work / "server.key"))

    def run_under(self, host, *command, code=0):
        return self.paceline("run", "--host", host, "--", *command, code=code)

    def test_each_program_is_paced_with_nothing_lost_or_refused(self):
        for program in [
            [*CURL, "--fail", "--parallel"],
            *([PYTHON, PROGRAMS / "unchanged.py", it] for it in ("requests", "httpx", "github")),
            *(["node", PROGRAMS / "unchanged.mjs", it] for it in ("fetch", "https")),
        ]:
            with self.subTest(program=program[-1]):
                api = self.new_api()
                url = f"{api.url}/items/[1-50]" if program[0] == "curl" else api.url
                said = self.run_under(api.host, *program, url).stderr
                self.assertEqual((list(api.accepted.values()), api.refused), ([1] * 50, 0))
                self.assertIn(f"Requests paced for {api.host}: 50.", said)

    def test_aws_signatures_arrive_intact(self):
        moto = [PYTHON, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]
        self.start(
            "env", "INITIAL_NO_AUTH_ACTION_COUNT=3", *moto, "-c", "server.pem", "-k", "server.key"
        )
        done = self.run_under("*", PYTHON, PROGRAMS / "signed.py", f"https://127.0.0.1:{self.port}")
        self.assertEqual(done.stdout, "SignatureDoesNotMatch\n")
        self.assertIn("Requests paced for *: 25.", done.stderr)

    def test_a_websocket_passes_through(self):
        self.start(PYTHON, PROGRAMS / "echo_socket.py", "serve", self.port)
        done = self.run_under(
            "127.0.0.1", PYTHON, PROGRAMS / "echo_socket.py", "call", str(self.port)
        )
        self.assertEqual(done.stdout.split(), ["one", "two", "Paceline"])

    def test_a_server_that_the_program_would_not_trust_is_sent_nothing(self):
        del self.env["REQUESTS_CA_BUNDLE"]
        done = self.run_under(self.api.host, *CURL, "--include", f"{self.api.url}/items")
        self.assertIn("paceline-error: upstream-unreachable", done.stdout)
        self.assertIn("UnknownIssuer", done.stderr)
        self.assertEqual(self.api.bodies, [])

    def test_another_host_shows_its_own_certificate_and_the_summary_names_it(self):
        del self.env["NO_PROXY"]
        done = self.run_under("api.test", *CURL, "--cacert", "ca.pem", f"{self.api.url}/items")
        self.assertEqual(done.stdout, '{"path": "/items"}')
        self.assertRegex(done.stderr, f"Nothing was paced.*It called {self.api.host}")

    def test_a_caller_without_the_password_is_turned_away(self):
        script = f'curl --silent --show-error --proxy "${{HTTPS_PROXY#*@}}" {self.api.url}/items'
        self.assertIn("407", self.run_under("*", "sh", "-c", script, code=56).stderr)
        self.assertEqual(self.api.bodies, [])

    def test_no_file_of_the_run_holds_a_key_and_none_is_left(self):
        script = 'folder=$(dirname "$SSL_CERT_FILE"); echo "$folder"; find "$folder" -type f -exec cat {} +'
        folder, content = self.run_under("*", "sh", "-c", script).stdout.split("\n", 1)
        self.assertIn("BEGIN CERTIFICATE", content)
        self.assertNotIn("PRIVATE KEY", content)
        self.assertFalse(Path(folder).exists())

    def test_an_outer_proxy_carries_named_and_other_hosts(self):
        outer, asked = self.enterContext(socket.create_server(("127.0.0.1", 0))), []

        def tunnel_twice():
            for _ in range(2):
                caller = outer.accept()[0]
                asked.append(caller.recv(65536).split()[1])
                server = socket.create_connection(self.api.server_address)
                caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                join(caller, server)

        threading.Thread(target=tunnel_twice, daemon=True).start()
        self.env["HTTPS_PROXY"] = f"http://127.0.0.1:{outer.getsockname()[1]}"
        self.env["CURL_CA_BUNDLE"] = str(self.work / "ca.pem")
        done = self.run_under(
            "api.test:443", *CURL, "https://api.test/a", "https://api.test:8443/b"
        )
        self.assertEqual(
            (asked, self.api.accepted.total()), ([b"api.test:443", b"api.test:8443"], 2)
        )
        self.assertIn("Requests paced for api.test:443: 1.", done.stderr)

    def test_a_program_s_own_roots_hold_for_other_hosts(self):
        del self.env["REQUESTS_CA_BUNDLE"], self.env["NO_PROXY"]
        (self.work / "sitecustomize.py").write_text("print('their own')")
        self.env["PYTHONPATH"] = str(self.work)
        source = "import requests, sys; session = requests.Session(); session.verify = 'ca.pem'\n"
        source += "print(session.get(sys.argv[1]).status_code)"
        done = self.run_under("api.test", PYTHON, "-B", "-c", source, f"{self.api.url}/items")
        self.assertEqual(done.stdout, "their own\n200\n")
        git = ["git", "-c", "http.sslCAInfo=ca.pem", "ls-remote", f"{self.api.url}/app.git"]
        self.run_under("api.test", *git)
        self.assertIn("/app.git/info/refs", self.api.paths[1])

    def test_openssl_finds_the_authority_in_git_s_folder(self):
        script = 'openssl verify -no-CAfile -CApath "$GIT_SSL_CAPATH" "$NODE_EXTRA_CA_CERTS"'
        self.assertIn("OK", self.run_under("*", "sh", "-c", script).stdout)

    def test_raw_characters_in_a_query_arrive_as_they_were_sent(self):
        target = '/items?q=stars:>100&where=Name=="Acme"'
        self.run_under(self.api.host, *CURL, "--fail", *[self.api.url + target] * 2)
        self.assertEqual(self.api.paths, [target] * 2)

    def test_all_proxy_carries_only_the_programs_that_would_have_used_it(self):
        socks = self.enterContext(socket.create_server(("127.0.0.1", 0)))

        def serve_once():
            caller = socks.accept()[0]
            caller.recv(256)
            caller.sendall(b"\x05\x00")
            caller.recv(256)
            caller.sendall(b"\x05\x00\x00\x01" + bytes(6))
            join(caller, socket.create_connection(self.api.server_address))
            socks.close()

        threading.Thread(target=serve_once, daemon=True).start()
        del self.env["NO_PROXY"]
        self.env["ALL_PROXY"] = f"socks5h://127.0.0.1:{socks.getsockname()[1]}"
        self.run_under("api.test", *CURL, "--fail", "https://api.test/items")
        source = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
        self.run_under(self.api.host, PYTHON, "-c", source, f"{self.api.url}/items")
        self.assertEqual(self.api.accepted["/items"], 2)
        done = self.run_under("api.test", *CURL, self.api.url, code=56)
        self.assertIn("the proxy in ALL_PROXY failed", done.stderr)

    def test_a_write_that_timed_out_is_stored_once_and_a_lost_one_is_a_broken_connection(self):
        held, lost = (f"{self.api.url}/{kind}/1" for kind in ("held", "lost"))
        script = f"""curl -s -d 1 {held} & first=$!
            until curl -s {self.api.url}/seen/held/1 | grep -qi host; do :; done
            kill $first; wait; curl -s {self.api.url}/next/held/1 >/dev/null
            curl -s -d 1 {held}; curl -s -d 1 {lost}; echo " $?\""""
        done = self.run_under(self.api.host, "sh", "-c", script)
        self.assertRegex(done.stdout, r'^\{"path": "/held/1"\} (52|56)\n')
        self.assertEqual(self.api.accepted["/held/1"], 1)

    def test_a_refusal_that_cannot_be_waited_out_is_the_api_s_own(self):
        curl = [*CURL, "--header", "Paceline-Max-Wait: 1s", "--write-out", " %{http_code}"]
        done = self.run_under(self.api.host, *curl, f"{self.api.url}/closed")
        self.assertEqual(done.stdout, "{} 429")

    def test_the_program_and_its_children_end_with_a_killed_run(self):
        command = [
            PACELINE,
            "run",
            "--host",
            "*",
            "--",
            "sh",
            "-c",
            "sleep 60 & sleep 1; echo; wait",
        ]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE) as run:
            run.stdout.readline()
            run.kill()
            # The pipe ends only once every process that holds it has.
            self.assertEqual(run.communicate(timeout=20)[0], b"")
