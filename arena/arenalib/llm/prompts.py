"""The batch of prompts."""

import math
import random
from dataclasses import dataclass
from typing import Any

MODEL_WEIGHTS = {"small": 6, "medium": 3, "large": 1}
FEWEST_TOKENS, MOST_TOKENS = 50, 8000
MAX_OUTPUT_TOKENS = 100
CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Prompt:
    """Its text starts with its number, so that a server can tell which prompts it has had."""

    number: int
    model: str
    tokens: int

    def body(self, stream: bool) -> dict[str, Any]:
        """The request's JSON, which suits both vendors."""
        text = f"{self.number} {'word ' * self.tokens}"[: self.tokens * CHARACTERS_PER_TOKEN]
        return {
            "model": self.model,
            "messages": [{"role": "user", "content": text}],
            "max_tokens": MAX_OUTPUT_TOKENS,
            "stream": stream,
        }

    @staticmethod
    def from_body(body: dict[str, Any]) -> "Prompt":
        text = body["messages"][0]["content"]
        return Prompt(int(text.split()[0]), body["model"], len(text) // CHARACTERS_PER_TOKEN)


def draw_prompts(count: int, seed: int) -> list[Prompt]:
    """Sizes are log-uniform, so a few large prompts hold much of the cost."""
    rng = random.Random(seed)
    models = rng.choices(list(MODEL_WEIGHTS), list(MODEL_WEIGHTS.values()), k=count)
    exponents = math.log(FEWEST_TOKENS), math.log(MOST_TOKENS)
    return [
        Prompt(number, model, round(math.exp(rng.uniform(*exponents))))
        for number, model in enumerate(models)
    ]
