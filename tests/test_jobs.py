"""Import and export against Django REST framework, from the arena's environment."""

import json
import sqlite3
import subprocess
from pathlib import Path

from running import CACHE, Case

SERVER = [CACHE / "limiters/venv/bin/python", "-B", Path(__file__).with_name("people_api.py")]
LISTS = ["numbered", "offset", "cursor"]


class Jobs(Case):
    def setUp(self):
        super().setUp()
        command = [*SERVER, self.work / "db"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.enterContext(server)
        self.addCleanup(server.kill)
        self.url = f"http://127.0.0.1:{int(server.stdout.readline())}"

    def assert_exports_match_the_database(self, count):
        database = sqlite3.connect(self.work / "db")
        stored = database.execute("SELECT id, email, postcode FROM people_person").fetchall()
        database.close()
        self.assertEqual(len(stored), count)
        for name in LISTS:
            self.paceline("export", f"{self.url}/{name}/", "-o", name, "--incremental")
            lines = (self.work / name).read_text().splitlines()
            self.assertEqual(sorted(tuple(json.loads(line).values()) for line in lines), stored)

    def test_import_fix_the_rejects_and_export_each_way(self):
        rows = [f"p{n}{'@' if n % 30 else ' at '}example.com;{n:05}\n" for n in range(200)]
        (self.work / "in.csv").write_text("email;postcode\n" + "".join(rows))
        said = self.paceline("import", "in.csv", f"{self.url}/numbered/", code=3).stderr
        self.assertIn("193 done, 7 rejected", said)
        self.assertIn("email: Enter a valid email address.", said)
        self.assert_exports_match_the_database(193)

        rejects = self.work / "in.rejects.csv"
        rejects.write_text(rejects.read_text().replace(" at ", "@"))
        self.paceline("import", "in.rejects.csv", f"{self.url}/numbered/")
        self.assert_exports_match_the_database(200)
