"""Runs the binary in a scratch state directory."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

PACELINE = os.environ["PACELINE"]
CACHE = Path(os.environ.get("ARENA_CACHE", Path.home() / ".cache" / "arena"))


class Case(unittest.TestCase):
    def setUp(self):
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {"PACELINE_STATE_DIR": str(self.work / "state")}

    def serve(self, *args):
        """Starts a server, and returns the first URL that it names."""
        command = [PACELINE, *args, "--listen", "0"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        server = self.enterContext(subprocess.Popen(command, env=self.env, text=True, **pipes))
        self.addCleanup(server.kill)
        return re.findall(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]

    def paceline(self, *args, code=0):
        done = subprocess.run(
            [PACELINE, *args],
            cwd=self.work,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        self.assertEqual(done.returncode, code, done.stderr)
        return done
