"""The binary against the arena's real limiters. Speed is the benchmark's business, not a test's."""

import json
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARENA = Path(__file__).resolve().parent.parent / "arena"
WITH_HEADERS = ["express-fixed", "express-stacked", "flask-moving", "throttled-gcra"]
WITHOUT = ["nginx-burst", "drf-log"]


def score(limiter, *client):
    command = [ARENA / "arena", "run", limiter, "--", *client]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


class Send(unittest.TestCase):
    def test_nothing_is_lost_and_little_is_refused(self):
        def run(limiter):
            return score(limiter, ARENA / "peers" / "run", "paceline")

        with ThreadPoolExecutor(3) as pool:
            scores = dict(zip(WITH_HEADERS + WITHOUT, pool.map(run, WITH_HEADERS + WITHOUT)))
        for limiter, result in scores.items():
            with self.subTest(limiter):
                self.assertEqual((result["exit_code"], result["accepted"]), (0, result["requests"]))
                self.assertLessEqual(result["rejected_per_100"], 4 if limiter in WITHOUT else 0)
