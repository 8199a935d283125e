"""The clients, and one run of one of them."""

import os
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ..definition import ROOT
from ..paceline import PACELINE
from ..valkey import CACHE
from .api import Api, Condition
from .company_proxy import CompanyProxy

CA_VARIABLES = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO"
CA_VARIABLES += " HTTPLIB2_CA_CERTS TEST_CA"
MORE = CACHE / "more-clients"
TIMEOUT = 150


@dataclass(frozen=True)
class Client:
    title: str
    command: list[str | Path]
    # "run" and "package", where each applies.
    ways: tuple[str, ...] = ("run", "package")
    # It would not use `run --host` for loopback, so it is given a base URL.
    needs_base_url: bool = False
    has_tls: bool = True
    kinds: tuple[str, str] = ("write", "read")
    # Enough to take a few seconds with no limit.
    timed_steps: int = 120
    variables: dict[str, str] = field(default_factory=dict)


def python(name: str, home: str = "clients") -> list[str | Path]:
    return [CACHE / home / "venv/bin/python", "-B", ROOT / "clients/sdks.py", name]


def node(name: str) -> list[str | Path]:
    return ["node", ROOT / "clients/sdks.cjs", name]


RUN = ("run",)
CLIENTS = {
    "openai": Client("openai", python("openai")),
    "anthropic": Client("anthropic", python("anthropic")),
    "langchain": Client("LangChain", python("langchain", "more-clients")),
    "litellm": Client("LiteLLM", python("litellm", "more-clients")),
    "pygithub": Client("PyGithub", python("pygithub"), timed_steps=8),
    "stripe": Client("stripe", python("stripe")),
    "slack_sdk": Client("slack_sdk", python("slack_sdk"), RUN),
    "google": Client("googleapiclient", python("googleapiclient", "more-clients"), RUN),
    "boto3": Client("boto3", python("boto3"), RUN),
    "aiohttp": Client("aiohttp", python("aiohttp")),
    "octokit": Client("Octokit", node("octokit"), timed_steps=8),
    "axios": Client("axios", node("axios"), RUN),
    "axios-fetch": Client("axios on fetch", node("axios"), variables={"AXIOS_ADAPTER": "fetch"}),
    "ky": Client("ky", node("ky")),
    "undici": Client("undici", node("undici")),
    "curl": Client("curl", ["sh", ROOT / "clients/commands.sh", "curl"], RUN, timed_steps=40),
    "git": Client(
        "git",
        ["sh", ROOT / "clients/commands.sh", "git"],
        RUN,
        kinds=("read", "read"),
        timed_steps=40,
    ),
    "go": Client("Go", [MORE / "go-client"], RUN, needs_base_url=True),
    "java": Client(
        "Java",
        [MORE / "conda/lib/jvm/bin/java", "-cp", MORE, "Client"],
        RUN,
        needs_base_url=True,
        has_tls=False,
    ),
}


@dataclass(frozen=True)
class Result:
    has_finished: bool
    repeated_writes: int
    refused: int
    seconds: float
    output: str


def compile_programs() -> None:
    sources = ROOT / "more-clients"
    go: list[str | Path] = [
        MORE / "conda/bin/go",
        "build",
        "-o",
        MORE / "go-client",
        sources / "client.go",
    ]
    subprocess.run(go, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    javac: list[str | Path] = [
        MORE / "conda/lib/jvm/bin/javac",
        "-d",
        MORE,
        sources / "Client.java",
    ]
    subprocess.run(javac, check=True)


def make_certificates(folder: Path) -> None:
    def issue(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", *key, *files, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:api.test"]
    authority = ["-CA", "ca.pem", "-CAkey", "ca.key"]
    issue("server", *authority, *names, "-addext", "basicConstraints=CA:FALSE")


def run(client: Client, way: str, condition: Condition, steps: int, home: Path) -> Result:
    """`home` has the certificates, and the packages under `python` and `node_modules`."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "server.pem", home / "server.key")
    with ExitStack() as stack:
        api = stack.enter_context(Api(condition, tls if client.has_tls else None))
        work = stack.enter_context(tempfile.TemporaryDirectory())
        host = f"{'api.test' if condition.is_behind_proxy else '127.0.0.1'}:{api.server_port}"
        url = f"{'https' if client.has_tls else 'http'}://{host}"
        env = {
            **dict.fromkeys(CA_VARIABLES.split(), str(home / "ca.pem")),
            **client.variables,
            "API_URL": url,
            "HOME": work,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "MODULES": str(CACHE / "clients/node_modules"),
            "NODE_PATH": f"{CACHE / 'clients/node_modules'}:{home / 'node_modules'}",
            "PACELINE_STATE_DIR": work,
            "PATH": os.environ["PATH"],
        }
        if condition.is_behind_proxy:
            proxy = stack.enter_context(CompanyProxy(api.server_port))
            env |= dict.fromkeys(["http_proxy", "https_proxy", "HTTPS_PROXY"], proxy.url)
        command = [*client.command, *(f"{client.kinds[n % 2]}-{n}" for n in range(steps))]
        if way == "package":
            env |= {"WITH_PACKAGE": "1", "PYTHONPATH": str(home / "python")}
        elif way == "run":
            can_use_host = not client.needs_base_url or (
                condition.is_behind_proxy and client.has_tls
            )
            how = ["--host", host] if can_use_host else [url, "--url-env", "API_URL"]
            command = [PACELINE, "run", *how, "--", *command]
        began = time.perf_counter()
        done = subprocess.run(command, env=env, capture_output=True, timeout=TIMEOUT, check=False)
        seconds = time.perf_counter() - began
        has_finished = done.returncode == 0 and len(api.done) == steps
        output = done.stderr.decode(errors="replace")
        return Result(has_finished, api.repeated_writes(), api.refused, seconds, output)
