"""A vendor's SDK in a pool of threads, with five retries: sdk VENDOR BATCH_FILE THREADS"""

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

URL, KEY = os.environ["ARENA_URL"], os.environ["ARENA_KEY"]
RETRIES = 5


def create_method(vendor: str) -> Callable[..., Any]:
    # Each SDK is slow to import, so only the one in use is.
    if vendor == "anthropic":
        from anthropic import Anthropic

        return Anthropic(base_url=URL, api_key=KEY, max_retries=RETRIES).messages.create
    from openai import OpenAI

    return OpenAI(base_url=f"{URL}/v1", api_key=KEY, max_retries=RETRIES).chat.completions.create


def ask(line: str) -> None:
    body = json.loads(line)["body"]
    answer = create(**body)
    if body["stream"]:
        list(answer)


vendor, batch, threads = sys.argv[1:]
create = create_method(vendor)
with ThreadPoolExecutor(int(threads)) as pool:
    results = [pool.submit(ask, line) for line in Path(batch).read_text().splitlines()]
if errors := [error for result in results if (error := result.exception())]:
    sys.exit(f"{len(errors)} requests failed, the first with {type(errors[0]).__name__}")
