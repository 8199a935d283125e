"""curl, in parallel, with its own retries."""

import subprocess
import sys

from batch import CONCURRENCY, REQUESTS, URL

flags = ["--silent", "--fail", "--retry", "5", "--parallel", "--parallel-max", str(CONCURRENCY)]
command = ["curl", *flags, f"{URL}/items/[1-{REQUESTS}]"]
sys.exit(subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode)
