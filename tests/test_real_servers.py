"""Jobs against other people's servers, with no paging flags, compared with what each one holds."""

import json
import sqlite3
from contextlib import closing

from real_server import APPS, BIN, LOOPBACK, RealServer


class Synapse(RealServer):
    def test_limited_writes_are_stored_once_and_every_event_is_exported_once(self):
        synapse = [BIN / "python", "-m", "synapse.app.homeserver", "-c", "server.yaml"]
        self.prepare(*synapse, "--generate-config", "--report-stats=no", "-H", "paceline.test")
        listener = {"port": self.port, "bind_addresses": ["127.0.0.1"], "type": "http"}
        settings = {
            "listeners": [{**listener, "resources": [{"names": ["client"]}]}],
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "rc_message": {"per_second": 5, "burst_count": 10},
        }
        (self.work / "test.yaml").write_text(json.dumps(settings))
        self.start(*synapse, "-c", "test.yaml")
        user = {"username": "ada", "password": "a long one", "auth": {"type": "m.login.dummy"}}
        token = self.call("POST", "/_matrix/client/v3/register", user)["access_token"]
        bearer = {"Authorization": f"Bearer {token}"}
        room_id = self.call("POST", "/_matrix/client/v3/createRoom", {}, bearer)["room_id"]
        room, self.env["TOKEN"] = f"/_matrix/client/v3/rooms/{room_id}", token

        self.write_lines("in.jsonl", ({"msgtype": "m.text", "body": f"{n}"} for n in range(37)))
        target = f"{self.url}{room}/send/m.room.message"
        self.paceline("import", "in.jsonl", target, "--bearer-env", "TOKEN")

        stored = [row[0] for row in self.query("homeserver.db", "SELECT event_id FROM events")]
        for direction in "bf":
            events = self.export(f"{room}/messages?dir={direction}", "--bearer-env", "TOKEN")
            self.assertCountEqual([event["event_id"] for event in events], stored)
            bodies = [it["content"]["body"] for it in events if it["type"] == "m.room.message"]
            self.assertCountEqual(bodies, map(str, range(37)))


class Kinto(RealServer):
    def test_a_batch_is_reconciled_and_a_header_leads_through_the_list(self):
        self.start_kinto()
        self.call("PUT", "/v1/buckets/shop/collections/items", {})
        records = "/buckets/shop/collections/items/records"
        # Kinto refuses a record whose data is not an object.
        bodies = [{"data": {"n": n} if n % 100 != 7 else "bad"} for n in range(1010)]
        self.write_lines(
            "in.jsonl", ({"method": "POST", "path": records, "body": it} for it in bodies)
        )
        batches = ["--batch", "25", "--wrap", "requests"]
        self.paceline("import", "in.jsonl", f"{self.url}/v1/batch", *batches, code=3)

        good = [n for n in range(1010) if n % 100 != 7]
        self.assertEqual(
            self.outcomes(), ["done" if n in good else "rejected" for n in range(1010)]
        )
        self.assertCountEqual([it["n"] for it in self.export(f"/v1{records}")], good)


class Datasette(RealServer):
    def setUp(self):
        super().setUp()
        self.rows = [[n, f"item {n}"] for n in range(1, 2501)]
        with closing(sqlite3.connect(self.work / "shop.db")) as database, database:
            database.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)")
            database.executemany("INSERT INTO items VALUES (?, ?)", self.rows)
        self.start(BIN / "datasette", "shop.db", "--port", self.port)

    def test_a_table_is_exported_whole(self):
        self.assertEqual(self.export("/shop/items.json"), self.rows)
        for shape in ["objects", "array"]:
            records = self.export(f"/shop/items.json?_shape={shape}")
            self.assertEqual([[it["id"], it["name"]] for it in records], self.rows)

    def test_a_truncated_query_is_incomplete(self):
        url = f"{self.url}/shop.json?sql=select+*+from+items"
        said = self.paceline("export", url, "-o", "out.jsonl", code=4).stderr
        self.assertIn("truncated is true", said)
        self.assertFalse((self.work / "out.jsonl").exists())


class Scim(RealServer):
    def test_bulk_conflicts_are_rejected_and_offsets_start_at_one(self):
        self.start(BIN / "scim2-server", "--hostname", "127.0.0.1", "--port", self.port)
        names = [f"user{n}" for n in range(130)]
        schemas = ["urn:ietf:params:scim:schemas:core:2.0:User"]
        users = [{"schemas": schemas, "userName": name} for name in names]
        self.write_lines("users.jsonl", users[:127])
        self.paceline("import", "users.jsonl", f"{self.url}/v2/Users")

        operations = (
            {"method": "POST", "path": "/Users", "bulkId": it["userName"], "data": it}
            for it in users[124:]
        )
        self.write_lines("in.jsonl", operations)
        batches = ["--batch", "6", "--wrap", "Operations"]
        self.paceline("import", "in.jsonl", f"{self.url}/v2/Bulk", *batches, code=3)
        self.assertEqual(self.outcomes(), ["rejected"] * 3 + ["done"] * 3)

        self.assertEqual(self.call("GET", "/v2/Users?count=0")["totalResults"], len(names))
        for query in ["", "?count=20"]:
            self.assertCountEqual(
                [it["userName"] for it in self.export(f"/v2/Users{query}")], names
            )


class Strawberry(RealServer):
    def test_a_failed_mutation_is_rejected_and_a_nested_connection_is_exported_whole(self):
        uvicorn = [BIN / "python", "-B", "-m", "uvicorn", "relay_app:app", "--app-dir", APPS]
        self.start(*uvicorn, "--port", self.port)
        mutation = "mutation($title: String!) { addBook(title: $title) { id } }"
        titles = [f"Book {n}" if n != 9 else " " for n in range(231)]
        bodies = [{"query": mutation, "variables": {"title": title}} for title in titles]
        url = f"{self.url}/graphql"
        self.write_lines("in.jsonl", ({"method": "POST", "url": url, "json": it} for it in bodies))
        results = self.paceline("send", "in.jsonl", code=3).stdout.splitlines()
        failures = [it for it in map(json.loads, results) if it["outcome"] != "ok"]
        self.assertEqual([(it["line"], it["outcome"]) for it in failures], [(10, "rejected")])

        query = """query($after: String) { shelf { books(first: 50, after: $after) {
            edges { cursor node { id title } } pageInfo { hasNextPage endCursor } } } }"""
        edges = self.export("/graphql", "--body", json.dumps({"query": query}))
        self.assertEqual(len(edges), 230)
        self.assertEqual([it["node"]["title"] for it in edges], self.call("GET", "/titles"))


class Nginx(RealServer):
    def test_no_post_is_lost_or_repeated_when_http2_connections_are_retired(self):
        self.make_certificate("server", *LOOPBACK)
        self.start_nginx("""location / { return 201 '{"id":"$request_id"}'; }""")
        self.env["SSL_CERT_FILE"] = str(self.work / "server.pem")
        self.write_lines("in.jsonl", ({"n": n} for n in range(5000)))
        self.paceline("import", "in.jsonl", f"{self.url}/{{n}}")

        seen = [line.split() for line in (self.work / "seen.log").read_text().splitlines()]
        protocols, connections, paths = zip(*seen, strict=True)
        self.assertEqual(set(protocols), {"HTTP/2.0"})
        self.assertGreaterEqual(len(set(connections)), 5)
        self.assertEqual(sorted(paths), sorted(f"/{n}" for n in range(5000)))
