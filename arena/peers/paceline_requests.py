"""Paceline's session for requests."""

from batch import run_batch
from paceline.requests import Session

with Session() as session:
    run_batch(lambda url: session.get(url).status_code)
