"""`paceline send`, told nothing but the concurrency.

It runs $PACELINE, or else the release build. It remembers nothing between runs unless
$PACELINE_STATE_DIR is set. Any arguments are passed on. With $PACELINE_PROCESSES, that many are
started together and the batch is dealt out between them.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from batch import CONCURRENCY, REQUESTS, URL

BUILT = Path(__file__).resolve().parents[2] / "target" / "release" / "paceline"
PROCESSES = int(os.environ.get("PACELINE_PROCESSES", "1"))

with tempfile.TemporaryDirectory() as empty:
    command = [os.environ.get("PACELINE", str(BUILT)), "send", "--concurrency", str(CONCURRENCY)]
    senders = []
    for first in range(PROCESSES):
        lines = Path(empty, f"{first}.txt")
        lines.write_text("".join(f"{URL}/items/{n}\n" for n in range(first, REQUESTS, PROCESSES)))
        sender = subprocess.Popen(
            [*command, lines, *sys.argv[1:]],
            stdout=subprocess.DEVNULL,
            env={"PACELINE_STATE_DIR": empty, **os.environ},
        )
        senders.append(sender)
    codes = [sender.wait() for sender in senders]
sys.exit(next((code for code in codes if code), 0))
