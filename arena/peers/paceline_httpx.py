"""httpx on Paceline's transport."""

import httpx
from batch import run_batch
from paceline.httpx import Transport

with httpx.Client(transport=Transport()) as client:
    run_batch(lambda url: client.get(url).status_code)
