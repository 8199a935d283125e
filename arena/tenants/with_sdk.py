"""Stores people through the openai SDK, with its own retries raised from two to five."""

import openai
from batch import URL, run_batch

client = openai.OpenAI(base_url=URL, api_key="busy-token", max_retries=5)


def post(url: str) -> int:
    person = {"email": f"p{url.rpartition('/')[2]}@example.com"}
    client.post("/people", cast_to=object, body=person)  # Raises unless the request succeeds.
    return 200


run_batch(post)
