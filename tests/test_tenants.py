"""The arena's API on a real PostgreSQL, whose tenants share one table."""

import json
import subprocess
import sys
import unittest
import urllib.error
import urllib.request
from pathlib import Path

ARENA = Path(__file__).resolve().parent.parent / "arena"
sys.path.insert(0, str(ARENA))

from arenalib.postgres import tenants_api


def call(url, tenant, person=None):
    body = person and json.dumps(person).encode()
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {tenant}-token"})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        return error.code


class Tenants(unittest.TestCase):
    def test_no_tenant_sees_or_writes_another_s_rows(self):
        url, database = self.enterContext(tenants_api())
        busy, quiet = (call(f"{url}/people", it, {"email": it}) for it in ("busy", "quiet"))
        for tenant, own, other in [("busy", busy, quiet), ("quiet", quiet, busy)]:
            self.assertEqual(call(f"{url}/people", tenant), [own])
            self.assertEqual(call(f"{url}/people/{own['id']}", tenant), own)
            self.assertEqual(call(f"{url}/people/{other['id']}", tenant), 404)
        self.assertEqual(call(f"{url}/people", "stranger"), 401)

        count = "SELECT count(*) FROM people"
        self.assertEqual((database.count(count), database.count(count, user="api")), (2, 0))
        forged = "SELECT admit('busy-token', '1 s'); INSERT INTO people VALUES (DEFAULT, 2, 'x')"
        self.assertIn("row-level security", database.psql("-c", forged, user="api").stderr)

    def test_an_import_takes_at_most_1_02_transactions_a_row_and_a_hasty_loop_takes_more(self):
        command = [ARENA / "neighbours", "--clients", "paceline", "at-once", "--rows", "590"]
        paced, hasty = map(json.loads, subprocess.check_output(command).splitlines())
        self.assertEqual((paced["stored"], paced["repeated"]), (590, 0))
        self.assertTrue(1 <= paced["transactions_per_row"] <= 1.02, paced)
        self.assertGreater(hasty["transactions_per_row"], 1.02)
