"""A real PostgreSQL on a Unix socket, with the tenants' API in front of it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .definition import ROOT, load
from .process import child
from .server import serving
from .valkey import CACHE, until

BIN = CACHE / "tenants" / "conda" / "bin"
# PostgreSQL refuses to run as root, so root appears to it as another user.
NOT_ROOT = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []


@dataclass(frozen=True)
class Database:
    folder: str

    def psql(self, *args: str, user: str = "postgres") -> subprocess.CompletedProcess[str]:
        command = [str(BIN / "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", self.folder]
        command += ["-U", user, "-d", "postgres", *args]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def count(self, query: str, user: str = "postgres") -> int:
        done = self.psql("-c", query, user=user)
        done.check_returncode()
        return int(done.stdout)

    def transactions(self) -> int:
        """How many have written anything. Every request does, since it is counted in a row."""
        return self.count("SELECT pg_snapshot_xmax(pg_current_snapshot())")


@contextmanager
def tenants_api() -> Iterator[tuple[str, Database]]:
    """Yields the API's URL, and its new database."""
    with tempfile.TemporaryDirectory() as folder:
        database = Database(folder)
        create = [*NOT_ROOT, str(BIN / "initdb"), "-U", "postgres", "-A", "trust", "-N", folder]
        subprocess.run(create, stdout=subprocess.DEVNULL, check=True)
        settings = ["--listen_addresses=", "--autovacuum=off", "--log_min_messages=panic"]
        command = [*NOT_ROOT, str(BIN / "postgres"), "-D", folder, "-k", folder, *settings]
        with child(command, os.environ, sys.stderr):
            until(lambda: database.psql("-c", "SELECT").returncode == 0)
            database.psql("-f", str(ROOT / "tenants/schema.sql")).check_returncode()
            with serving(load(ROOT / "tenants/tenants.toml"), sys.stderr, database=folder) as api:
                yield api.url, database
