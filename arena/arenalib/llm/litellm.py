"""A real LiteLLM proxy, with a request limit for each model on one key.

LiteLLM refunds the tokens of a mock answer, so only a limit on requests can bind.
"""

import json
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..commands import LOG_FLUSH_S
from ..definition import ROOT, load
from ..server import serving
from .prompts import Prompt
from .score import Call, Target

WINDOW_S = 10
WINDOWS = 5  # A perfect client opens the last one after 40 s, as long as the mocks take.


@contextmanager
def litellm(prompts: list[Prompt]) -> Iterator[Target]:
    # A permit or two of each window is spare, so that keeping a reserve costs no extra window.
    counts = Counter(prompt.model for prompt in prompts)
    limits = {model: math.ceil(count / WINDOWS) + 1 for model, count in counts.items()}

    def offered(model: str, seconds: float) -> float:
        return limits[model] * (1 + seconds / WINDOW_S)

    def calls() -> list[Call]:
        time.sleep(LOG_FLUSH_S)
        lines = Path(log.name).read_text().splitlines()
        return [Call(**json.loads(line), cost=1) for line in lines if line.startswith('{"time"')]

    definition = load(ROOT / "litellm" / "litellm.toml")
    with (
        tempfile.NamedTemporaryFile("w", prefix="arena-") as log,
        serving(definition, log, limits=json.dumps(limits), window_s=WINDOW_S) as server,
    ):
        yield Target(server.url, "requests", calls, offered)
