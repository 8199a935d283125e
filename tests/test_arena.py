"""The binary against the arena's real limiters. Speed is the benchmark's business, not a test's."""

import json
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARENA = Path(__file__).resolve().parent.parent / "arena"
WITH_HEADERS = ["express-fixed", "express-stacked", "flask-moving", "throttled-gcra"]
WITHOUT = ["nginx-burst", "drf-log"]

# A client that never retries, and sends each request when the last one has been answered.
ONE_BY_ONE = """
import contextlib, os, urllib.error, urllib.request
for _ in range(int(os.environ["ARENA_REQUESTS"])):
    with contextlib.suppress(urllib.error.HTTPError):
        urllib.request.urlopen(os.environ["ARENA_URL"]).read()
"""


def score(limiter, *client, options=()):
    command = [ARENA / "arena", "run", limiter, *options, "--", *client]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


class Send(unittest.TestCase):
    def test_nothing_is_lost_and_only_limiters_with_no_headers_refuse_up_to_4_in_100(self):
        def run(limiter):
            return score(limiter, ARENA / "peers" / "run", "paceline")

        with ThreadPoolExecutor(3) as pool:
            scores = dict(zip(WITH_HEADERS + WITHOUT, pool.map(run, WITH_HEADERS + WITHOUT)))
        for limiter, result in scores.items():
            with self.subTest(limiter):
                self.assertEqual((result["exit_code"], result["accepted"]), (0, result["requests"]))
                self.assertLessEqual(result["rejected_per_100"], 4 if limiter in WITHOUT else 0)


class Conditions(unittest.TestCase):
    def one_by_one(self, *options):
        return score("flask-moving", sys.executable, "-c", ONE_BY_ONE, options=options)

    def test_latency_delays_both_directions(self):
        result = self.one_by_one("--requests", "4", "--latency", "150-160")
        self.assertEqual((result["accepted"], result["latency_ms"]), (4, "150-160"))
        # Three round trips lie between the first arrival and the fourth.
        self.assertGreaterEqual(result["elapsed_s"], 3 * 0.3)

    def test_latency_alone_takes_the_standard_range(self):
        result = self.one_by_one("--requests", "2", "--latency")
        self.assertEqual((result["accepted"], result["latency_ms"]), (2, "40-160"))
        self.assertGreaterEqual(result["elapsed_s"], 0.08)

    def test_another_spender_takes_quota_and_stays_out_of_the_score(self):
        result = self.one_by_one("--requests", "80", "--other-spender", "0.3")
        self.assertEqual(result["accepted"] + result["rejected"], 80)
        self.assertGreaterEqual(result["spender_accepted"], 15)
        # The client's part is 35 of the 50 in each 4 s, so 80 requests need a third window.
        self.assertEqual(result["ideal_s"], 8)
        self.assertLess(result["accepted"], 50)
        self.assertLess(result["elapsed_s"], 4, "the spender's head start was counted")
