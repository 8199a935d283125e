"""Tokens that expire, certificates, and a nightly sync under kills, against other people's servers."""

import json
import random
import subprocess
import time

from real_server import APPS, BIN, LOOPBACK, RealServer
from running import PACELINE


class OAuth(RealServer):
    def setUp(self):
        super().setUp()
        self.start(BIN / "python", "-B", APPS / "oauth_app.py", self.port)
        self.env |= {"SECRET": "the client's secret", "REFRESH": "the-first-refresh-token"}
        self.oauth = ["--oauth-url", f"{self.url}/o/token/", "--oauth-secret-env", "SECRET"]

    def tokens(self, kind):
        return [it for (it,) in self.query("site.db", f"SELECT token FROM oauth2_provider_{kind}")]

    def assert_kept_nowhere(self, secrets, said):
        files = [it for it in self.work.rglob("*") if it.is_file() and it.name != "site.db"]
        everything = b"".join([said.encode(), *(it.read_bytes() for it in files)])
        self.assertEqual([it for it in secrets if it.encode() in everything], [])

    def test_a_minute_long_import_and_an_export_outlive_their_tokens(self):
        flags = [*self.oauth, "--oauth-client", "nightly", "--oauth-scope", "write", "-vv"]
        texts = [f"note {n}" for n in range(610)]
        self.write_lines("in.jsonl", ({"text": text} for text in texts))
        began = time.monotonic()
        said = self.paceline("import", "in.jsonl", f"{self.url}/notes", *flags, "--limit", "10/s")
        self.assertGreater(time.monotonic() - began, 60)
        stored = self.query("site.db", "SELECT id, text FROM site_note ORDER BY id")
        self.assertCountEqual([text for _, text in stored], texts)
        for_import = len(self.tokens("accesstoken")) - 1
        self.assertTrue(10 <= for_import <= 20, for_import)

        notes = self.export("/notes", *flags, "--limit", "6/s")
        self.assertEqual([(it["id"], it["text"]) for it in notes], stored)
        issued = [it for it in self.tokens("accesstoken") if it != "expired"]
        self.assertGreaterEqual(len(issued), for_import + 3)
        self.assert_kept_nowhere([*issued, self.env["SECRET"]], said.stderr)

    def test_a_rotated_refresh_token_serves_the_next_run(self):
        flags = [*self.oauth, "--oauth-client", "on-behalf", "--oauth-refresh-env", "REFRESH"]
        said = ""
        for count in (1, 2, 3):
            self.write_lines("in.jsonl", ({"text": f"{n}"} for n in range(count)))
            said += self.paceline("import", "in.jsonl", f"{self.url}/notes", *flags).stderr
        self.assertEqual(self.query("site.db", "SELECT count(*) FROM site_note"), [(3,)])
        self.assertGreaterEqual(len(self.tokens("refreshtoken")), 2)
        self.assert_kept_nowhere(self.tokens("refreshtoken"), said)


class Certificates(RealServer):
    def setUp(self):
        super().setUp()
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", *LOOPBACK]
        self.make_certificate("ca")
        self.make_certificate("server", *signed)
        self.make_certificate("client", *signed)
        self.start_nginx("""
            ssl_client_certificate ca.pem; ssl_verify_client on;
            location / { return 200 '[{"id":1,"caller":"$ssl_client_s_dn"}]'; }""")

    def test_a_private_authority_and_a_client_certificate_are_used(self):
        both = (self.work / "client.pem").read_text() + (self.work / "client.key").read_text()
        (self.work / "both.pem").write_text(both)
        for identity in [["client.pem", "--client-key", "client.key"], ["both.pem"]]:
            records = self.export("/list", "--ca-cert", "ca.pem", "--client-cert", *identity)
            self.assertEqual(records, [{"id": 1, "caller": "CN=client"}])

    def test_an_untrusted_certificate_fails_with_its_cause_and_no_retry(self):
        self.write_lines("in.jsonl", [{"url": f"{self.url}/list"}])
        done = self.paceline("send", "in.jsonl", code=1)
        self.assertRegex(done.stderr, "certificate.*UnknownIssuer")
        self.assertLessEqual(json.loads(done.stdout)["attempts"], 1)
        self.assertEqual((self.work / "seen.log").read_text(), "")


class SelfSigned(RealServer):
    def test_a_server_s_own_certificate_is_trusted_only_if_named_and_for_its_name(self):
        self.make_certificate("server", "-addext", "subjectAltName=IP:127.0.0.1")
        self.make_certificate("other", "-addext", "subjectAltName=IP:127.0.0.1")
        self.start_nginx("""location / { return 200 '[{"id":1}]'; }""")
        self.assertEqual(self.export("/list", "--ca-cert", "server.pem"), [{"id": 1}])
        for url, root in [(self.url, "other"), (f"https://localhost:{self.port}", "server")]:
            done = self.paceline("export", url, "-o", "-", "--ca-cert", f"{root}.pem", code=1)
            self.assertIn("invalid peer certificate", done.stderr)


class NightlySync(RealServer):
    """Kinto's collections are the parents, and their records are the children."""

    SHOP = "/v1/buckets/shop/collections"

    def setUp(self):
        super().setUp()
        self.start_kinto()
        self.random = random.Random(1)
        self.kills = 0

    def put(self, path, **data):
        self.call("PUT", f"{self.SHOP}/{path}", {"data": data})

    def finish_under_kills(self, *args):
        for attempt in range(200):
            command = [PACELINE, *args, "--limit", "40/s"]
            options = {"cwd": self.work, "env": self.env, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, **options) as job:
                try:
                    said = job.communicate(timeout=self.random.uniform(0, 0.1 + attempt / 10))[1]
                except subprocess.TimeoutExpired:
                    job.kill()
                    self.kills += 1
                    continue
            self.assertEqual(job.returncode, 0, said)
            return
        self.fail("it never finished")

    def sync(self, run):
        changes = ["--incremental", "--changed-field", "last_modified", "--since-param", "_since"]
        common = [*changes, "--overlap", "0s", "-o", "shop.sqlite", "--table"]
        run("export", self.url + self.SHOP, *common, "collections")
        parents = self.query("shop.sqlite", "SELECT id FROM collections")
        self.write_lines("parents.jsonl", ({"id": it} for (it,) in parents))
        children = f"{self.url}{self.SHOP}/{{id}}/records"
        run("export", children, "--for-each", "parents.jsonl", *common, "records")

    def assert_tables_equal_the_server(self):
        parents = self.call("GET", self.SHOP)["data"]
        self.assertCountEqual(
            self.query("shop.sqlite", "SELECT id, title, last_modified FROM collections"),
            [(it["id"], it["title"], it["last_modified"]) for it in parents],
        )
        children = []
        for parent in parents:
            for low in range(0, 500, 100):
                query = f"{self.SHOP}/{parent['id']}/records?min_n={low}&lt_n={low + 100}"
                found = self.call("GET", query)["data"]
                children += [(parent["id"], it["id"], it["text"]) for it in found]
        self.assertCountEqual(
            self.query("shop.sqlite", "SELECT _parent, id, text FROM records"), children
        )

    def change(self, mark):
        self.put("c3", title=f"renamed {mark}")
        self.put(f"new-{mark}", title="new")
        self.put(f"new-{mark}/records/r0", n=0, text="first")
        for n in (5, 250):
            self.put(f"c1/records/r{n}", n=n, text=f"edited {mark}")
        self.put(f"c2/records/added-{mark}", n=499, text="added")

    def test_tables_follow_the_server_under_kills_and_a_later_run_asks_only_for_changes(self):
        for parent in range(6):
            self.put(f"c{parent}", title=f"collection {parent}")
            # Each parent's children have the same ids.
            for n in range(420 if parent else 0):
                self.put(f"c{parent}/records/r{n}", n=n, text=f"{parent}/{n}")
        self.sync(self.finish_under_kills)
        self.assert_tables_equal_the_server()
        self.change("a")
        self.sync(self.finish_under_kills)
        self.assert_tables_equal_the_server()
        self.assertGreaterEqual(self.kills, 4)

        self.change("b")
        before = self.requests_seen()
        self.sync(self.paceline)
        # The lists hold 29 pages. Nine lists with one page of changes each need nine requests.
        self.assertLessEqual(self.requests_seen() - before, 12)
        self.assert_tables_equal_the_server()

    def requests_seen(self):
        return (self.work / "server.log").read_text().count("request.summary")
