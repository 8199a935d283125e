"""A vendor's SDK in a pool of threads, with five retries: sdk VENDOR BATCH_FILE THREADS [paced]"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

URL, KEY = os.environ["ARENA_URL"], os.environ["ARENA_KEY"]
RETRIES = 5


def options(sdk: Any, is_paced: bool) -> dict[str, Any]:
    if not is_paced:
        return {"api_key": KEY, "max_retries": RETRIES}
    import paceline

    http = sdk.DefaultHttpxClient(transport=paceline.httpx.Transport())
    return {"api_key": KEY, "max_retries": 0, "http_client": http}


def create_method(vendor: str, is_paced: bool) -> Callable[..., Any]:
    # Each SDK is slow to import, so only the one in use is.
    sdk = importlib.import_module(vendor)
    if vendor == "anthropic":
        return sdk.Anthropic(base_url=URL, **options(sdk, is_paced)).messages.create
    return sdk.OpenAI(base_url=f"{URL}/v1", **options(sdk, is_paced)).chat.completions.create


def ask(line: str) -> None:
    body = json.loads(line)["body"]
    answer = create(**body)
    if body["stream"]:
        list(answer)


vendor, batch, threads, *paced = sys.argv[1:]
create = create_method(vendor, bool(paced))
with ThreadPoolExecutor(int(threads)) as pool:
    results = [pool.submit(ask, line) for line in Path(batch).read_text().splitlines()]
if errors := [error for result in results if (error := result.exception())]:
    sys.exit(f"{len(errors)} requests failed, the first with {type(errors[0]).__name__}")
