"""Serves PARENTS issues. Issue n has n % MOST comments. With no policy, nothing is limited."""

import sys
from collections.abc import Callable
from typing import Any

from flask import Flask, request
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address
from wsgi_host import POLICIES, serve

PARENTS, MOST = map(int, sys.argv[1:])
app = Flask(__name__, static_folder=None)
Limiter(
    get_remote_address,
    app=app,
    application_limits=["{limit} per {window_s} seconds".format(**it) for it in POLICIES],
    strategy="moving-window",
    headers_enabled=True,
    storage_uri="memory://",
)


def page(count: int, size: int, record: Callable[[int], dict[str, Any]]) -> dict[str, Any]:
    number = int(request.args.get("page", 1))
    end = min(count, number * size)
    return {
        "count": count,
        "next": f"{request.base_url}?page={number + 1}" if end < count else None,
        "results": [record(n) for n in range((number - 1) * size, end)],
    }


@app.get("/issues")
def issues() -> dict[str, Any]:
    return page(PARENTS, 100, lambda n: {"id": n, "title": f"Issue {n}"})


@app.get("/issues/<int:issue>/comments")
def comments(issue: int) -> dict[str, Any]:
    return page(issue % MOST, 20, lambda n: {"id": issue * MOST + n, "body": "A comment. " * 10})


serve(app)
