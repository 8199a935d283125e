"""Processes that share a quota through real Valkey servers, while things go wrong."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

ARENA = Path(__file__).resolve().parent.parent / "arena"
sys.path.insert(0, str(ARENA))

from arenalib.valkey import Valkey, cluster, free_port, sentinel, until

PACELINE = os.environ["PACELINE"]


class Crowd(ExitStack):
    """Three `send` processes that create records in a sandbox which allows 60 in any 2 s."""

    def __init__(self, store, each, **env):
        super().__init__()
        self.each = each
        self.work = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = {
            "PACELINE_STORE": store,
            "PACELINE_STATE_DIR": str(self.work),
            "KEY": "HUSH-key",
        }
        self.env.update(env)
        flags = "--api norbelys --listen 0 --limit 60/2s --algorithm sliding-log --latency 150ms"
        self.api = self.start("api", "sandbox", *flags.split(), stdout=subprocess.PIPE)
        url = self.api.stdout.readline().strip() + "/v1/people"
        for worker in range(3):
            people = ({"email": f"w{worker}.{n}@example.com"} for n in range(each))
            lines = (json.dumps({"url": url, "json": person}) + "\n" for person in people)
            (self.work / f"{worker}.in").write_text("".join(lines))
        self.workers = [self.send(worker) for worker in range(3)]

    def start(self, name, *args, stdout=None):
        out = stdout or self.enter_context((self.work / f"{name}.out").open("w"))
        err = self.enter_context((self.work / f"{name}.err").open("w"))
        process = subprocess.Popen(
            [PACELINE, *args], env=self.env, stdout=out, stderr=err, text=True
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def send(self, worker):
        return self.start(worker, "send", self.work / f"{worker}.in", "--bearer-env", "KEY")

    def status(self):
        command = [PACELINE, "status", "--json"]
        done = subprocess.run(command, env=self.env, capture_output=True, check=False)
        return json.loads(done.stdout or "[]")

    def done(self):
        return [(self.work / f"{n}.out").read_text().count('"outcome":"ok"') for n in range(3)]

    def said(self, worker):
        return (self.work / f"{worker}.err").read_text()

    def wait_until_all_share(self):
        until(lambda: [quota["processes"] for quota in self.status()] == [3])

    def settle_in(self):
        self.wait_until_all_share()
        until(lambda: sum(self.done()) >= 170)

    def finish(self):
        """The exit codes, and how many requests the API accepted and refused."""
        codes = [worker.wait(120) for worker in self.workers]
        self.api.terminate()
        self.api.wait()
        counts = re.search(r"(\d+) accepted, (\d+) refused", self.said("api"))
        return codes, int(counts[1]), int(counts[2])


class Faults(unittest.TestCase):
    def test_no_fault_loses_a_request_or_passes_its_bound_on_refusals(self):
        faults = [getattr(self, name) for name in dir(self) if name.startswith("fault_")]
        with ThreadPoolExecutor(4) as pool:
            for fault, result in [(fault, pool.submit(fault)) for fault in faults]:
                with self.subTest(fault.__name__):
                    print(f"\n{fault.__name__}: {result.result()} refused", end="", file=sys.stderr)

    def assert_whole(self, crowd, most_refused=3):
        codes, accepted, refused = crowd.finish()
        self.assertEqual((codes, crowd.done()), ([0] * 3, [crowd.each] * 3), crowd.said(0))
        self.assertEqual(accepted, 3 * crowd.each)
        self.assertLessEqual(refused, most_refused)
        return refused

    def fault_a_store_that_is_frozen_for_over_12_s(self):
        with Valkey() as store, Crowd(f"redis://{store.address}", 300) as crowd:
            crowd.settle_in()
            store.process.send_signal(signal.SIGSTOP)
            until(lambda: all("keeps to its share" in crowd.said(n) for n in range(3)))
            before = crowd.done()
            time.sleep(12)  # The span over which each share is counted.
            during = [now - then for now, then in zip(crowd.done(), before)]
            store.process.send_signal(signal.SIGCONT)
            self.assertTrue(all(10 <= count <= 130 for count in during), during)
            crowd.wait_until_all_share()
            refused = self.assert_whole(crowd)
            for said in map(crowd.said, range(3)):
                self.assertEqual(
                    (said.count("keeps to its share"), said.count(" is back\n")), (1, 1)
                )
            return refused

    def fault_a_store_that_restarts_empty(self):
        with Valkey() as store, Crowd(f"redis://{store.address}", 200) as crowd:
            crowd.settle_in()
            store.kill()
            until(lambda: all("keeps to its share" in crowd.said(n) for n in range(3)))
            store.start()
            crowd.wait_until_all_share()
            return self.assert_whole(crowd)

    def fault_a_store_that_is_flushed(self):
        with Valkey() as store, Crowd(f"redis://{store.address}", 140) as crowd:
            crowd.settle_in()
            key = store.ask("KEYS", "*").strip()
            self.assertGreater(int(store.ask("TTL", key)), 0)
            self.assertNotIn("HUSH", key + store.ask("GET", key))
            store.ask("FLUSHALL")
            return self.assert_whole(crowd)

    def fault_a_worker_that_is_killed_with_permits(self):
        with Valkey() as store, Crowd(f"redis://{store.address}", 160) as crowd:
            crowd.settle_in()
            until(lambda: crowd.status()[0]["in_flight"] > 3 and crowd.workers[2].kill() is None)
            until(lambda: crowd.status()[0]["processes"] == 2)
            codes, _, refused = crowd.finish()
            self.assertEqual((codes, crowd.done()[:2], refused), ([0, 0, -9], [160, 160], 0))
            return refused

    def fault_a_master_that_dies_behind_sentinel(self):
        with sentinel() as (url, master, _), Crowd(url, 220) as crowd:
            crowd.settle_in()
            master.kill()
            crowd.wait_until_all_share()
            return self.assert_whole(crowd)

    def fault_a_failover_that_leaves_the_old_master_running(self):
        with sentinel() as (url, master, watchers), Crowd(url, 180) as crowd:
            crowd.settle_in()
            until(lambda: "OK" in watchers[0].ask("SENTINEL", "FAILOVER", "main"))
            ask = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
            until(lambda: all(str(master.port) not in it.ask(*ask) for it in watchers))
            crowd.wait_until_all_share()
            # For a second or so there are two masters, and each may give out the same window.
            return self.assert_whole(crowd, most_refused=60)

    def fault_a_cluster_whose_slot_moves(self):
        with cluster() as nodes, Crowd(f"redis://{nodes[0].address}", 160) as crowd:
            crowd.settle_in()
            source, *others = sorted(nodes, key=lambda node: -int(node.ask("DBSIZE")))
            key, target = source.ask("KEYS", "*").strip(), others[0]
            slot = source.ask("CLUSTER", "KEYSLOT", key).strip()
            old, new = (node.ask("CLUSTER", "MYID").strip() for node in (source, target))
            target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", old)
            source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", new)
            source.ask("MIGRATE", "127.0.0.1", str(target.port), key, "0", "5000")
            for node in (target, source, others[1]):
                node.ask("CLUSTER", "SETSLOT", slot, "NODE", new)
            crowd.wait_until_all_share()
            self.assertEqual((int(source.ask("DBSIZE")), int(target.ask("DBSIZE"))), (0, 1))
            return self.assert_whole(crowd)


class Access(unittest.TestCase):
    def test_tls_and_a_password(self):
        work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        key, cert = work / "key.pem", work / "cert.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=store -days 1"
        extras = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        command = ["openssl", *request.split(), *extras.split(), "-keyout", key, "-out", cert]
        subprocess.run(command, capture_output=True, check=True)
        port = free_port()
        tls = [f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}"]
        self.enterContext(Valkey(*tls, "tls-auth-clients no", "requirepass HUSH@1"))

        with Crowd(f"rediss://:HUSH%401@127.0.0.1:{port}", 40, SSL_CERT_FILE=cert) as crowd:
            self.assertEqual(crowd.finish(), ([0] * 3, 120, 0))
            self.assertEqual(crowd.status()[0]["limits"][0]["limit"], 60)
        for login in [":HUSH-wrong@", ""]:
            with Crowd(f"rediss://{login}127.0.0.1:{port}", 5, SSL_CERT_FILE=cert) as crowd:
                self.assertEqual(crowd.finish(), ([1] * 3, 0, 0))
                self.assertIn("check the user and password", crowd.said(0))
                self.assertNotIn("HUSH", crowd.said(0))
        with Crowd(f"rediss://:HUSH%401@127.0.0.1:{port}", 1) as crowd:
            crowd.finish()
            self.assertIn("certificate", crowd.said(0))


class Permissions(unittest.TestCase):
    def restrict(self, node):
        """Gives a user the documented permissions, and no others."""
        manual = (ARENA.parent / "docs" / "sharing.md").read_text()
        rule = re.search(r"^ACL SETUSER .*", manual, re.MULTILINE)[0].replace("PASSWORD", "HUSH")
        self.assertIn("OK", node.ask(*rule.split()))

    def assert_shared(self, url):
        with Crowd(url, 30) as crowd:
            self.assertEqual(crowd.finish(), ([0] * 3, 90, 0))
            self.assertNotIn("keeps to its share", crowd.said(0))
            self.assertEqual(crowd.status()[0]["limits"][0]["limit"], 60)

    def test_the_documented_list_serves_a_numbered_database(self):
        with Valkey() as store:
            self.restrict(store)
            self.assert_shared(f"redis://paceline:HUSH@{store.address}/3")

    def test_the_documented_list_serves_a_cluster(self):
        with cluster() as nodes:
            for node in nodes:
                self.restrict(node)
            self.assert_shared(f"redis://paceline:HUSH@{nodes[0].address}")


class Arena(unittest.TestCase):
    def test_six_and_forty_processes_are_never_refused(self):
        store = self.enterContext(Valkey())
        cases = [
            ("express-fixed", 40, ""),
            ("throttled-gcra", 6, ""),
            ("flask-moving", 40, f"redis://{store.address}"),
            ("express-stacked", 6, f"redis://{store.address}"),
        ]

        def run(case):
            limiter, processes, url = case
            command = [ARENA / "arena", "run", limiter, "--", ARENA / "peers" / "run", "paceline"]
            env = {**os.environ, "PACELINE_PROCESSES": str(processes), "PACELINE_STORE": url}
            return json.loads(
                subprocess.run(command, env=env, capture_output=True, check=True).stdout
            )

        with ThreadPoolExecutor(2) as pool:
            for case, result in zip(cases, pool.map(run, cases)):
                with self.subTest(case):
                    outcome = (result["exit_code"], result["accepted"], result["rejected"])
                    self.assertEqual(outcome, (0, result["requests"], 0))
