"""Flask-Limiter with the strategy named first.

`headers` switches its headers on, and `no-reset` then removes those that say when to come back.
"""

import sys

from flask import Flask, Response
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address
from flask_routes import ok, route_everything
from wsgi_host import POLICIES, serve


def drop_times(response: Response) -> Response:
    response.headers.remove("X-RateLimit-Reset")
    response.headers.remove("Retry-After")
    return response


app = Flask(__name__, static_folder=None)
if "no-reset" in sys.argv[2:]:
    app.after_request(drop_times)  # Flask runs these in reverse, so it follows the limiter's.
Limiter(
    get_remote_address,
    app=app,
    application_limits=["{limit} per {window_s} seconds".format(**POLICIES[0])],
    strategy=sys.argv[1],
    headers_enabled="headers" in sys.argv[2:],
    storage_uri="memory://",
)
route_everything(app, ok)
serve(app)
