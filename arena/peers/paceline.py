"""`paceline send`, told nothing but the concurrency.

It runs $PACELINE, or else the release build. It remembers nothing between runs unless
$PACELINE_STATE_DIR is set. Any arguments are passed on.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from batch import CONCURRENCY, REQUESTS, URL

BUILT = Path(__file__).resolve().parents[2] / "target" / "release" / "paceline"

with tempfile.TemporaryDirectory() as empty:
    command = [os.environ.get("PACELINE", str(BUILT)), "send", "--concurrency", str(CONCURRENCY)]
    done = subprocess.run(
        [*command, *sys.argv[1:]],
        input="".join(f"{URL}/items/{index}\n" for index in range(REQUESTS)).encode(),
        stdout=subprocess.DEVNULL,
        env={"PACELINE_STATE_DIR": empty, **os.environ},
        check=False,
    )
sys.exit(done.returncode)
