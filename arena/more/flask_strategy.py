"""Flask-Limiter with the strategy named first, and its headers on if `headers` follows."""

import sys

from flask import Flask
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address
from flask_routes import ok, route_everything
from wsgi_host import POLICIES, serve

app = Flask(__name__, static_folder=None)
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
