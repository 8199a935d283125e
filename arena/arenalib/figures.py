"""The parts of `figures`. Each runs some of the arena's commands, and returns tables by name."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any

from .definition import ROOT
from .paceline import PACELINE

Tables = dict[str, str]
Runs = list[dict[str, Any]]

SIM = str(ROOT.parent / "target/release/paceline-sim")
SIX = {
    "express-fixed": "express-rate-limit",
    "express-stacked": "The same, with two limits",
    "flask-moving": "Flask-Limiter",
    "throttled-gcra": "throttled-py",
    "nginx-burst": "nginx, no headers",
    "drf-log": "Django REST framework, no headers",
}
MORE = [
    *["fastify-fixed", "flask-counter", "traefik-bucket", "flask-fixed-silent"],
    *["flask-counter-silent", "flexible-second", "haproxy-counter", "nginx-strict"],
]
PEERS = {
    "paceline": "Paceline",
    "urllib3_retry": "urllib3 Retry",
    "got_retry": "got",
    "openai_sdk": "OpenAI SDK",
    "bottleneck_tuned": "Bottleneck, told the limit",
}


def printed(program: str, *args: str) -> str:
    return subprocess.check_output([ROOT / program, *args], text=True).strip()


def runs(program: str, *args: str) -> Runs:
    return [json.loads(line) for line in printed(program, *args).splitlines()]


def table(titles: Sequence[str], rows: Iterable[Sequence[object]] | str) -> str:
    """`rows` may be Markdown already."""
    if not isinstance(rows, str):
        rows = "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
    return f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|\n{rows}"


def matrix(peers: Iterable[str], limiters: Iterable[str], *flags: str) -> Runs:
    crowding = ["--repeat", "3", "--jobs", "24", "--stagger", "1"]
    return runs("matrix", "--peers", *peers, "--limiters", *limiters, *crowding, *flags)


def cell(results: Runs, limiter: str, peer: str = "paceline") -> str:
    """The median speed and 429s. A run that loses requests has a speed of 0."""
    own = [it for it in results if (it["limiter"], it["peer"]) == (limiter, peer)]
    speed, refused = (median(it[key] for it in own) for key in ("efficiency", "rejected_per_100"))
    if peer.startswith("paceline"):
        assert all(it["accepted"] == it["requests"] for it in own), own
    return f"{f'{speed:.2f}' if speed else 'Lost'}, {refused:.{0 if refused >= 10 else 1}f}"


def limiters() -> Tables:
    near = matrix(["paceline"], [*SIX, *MORE])
    far = matrix(PEERS, SIX, "--latency") + matrix(["paceline"], MORE, "--latency")
    pair = ["flask-moving", "throttled-gcra"]
    shared = matrix(["paceline"], pair, "--other-spender", "0.3")
    packages = ["paceline_httpx", "paceline_requests", "paceline_fetch"]
    ways = matrix(["paceline", *packages], SIX) + matrix(["got_retry"], SIX, "--forward")
    headline = ([title, *(cell(far, it, peer) for peer in PEERS)] for it, title in SIX.items())
    worst = {
        name: min(
            it["efficiency"]
            for it in near + far
            if (it["limiter"], it["peer"]) == (name, "paceline")
        )
        for name in [*SIX, *MORE]
    }
    every = ([it, cell(near, it), cell(far, it), f"{worst[it]:.2f}"] for it in worst)
    columns = ["paceline", "got_retry", *packages]
    return {
        "headline": table(["Limiter", *PEERS.values()], headline),
        "limiters": table(
            ["Limiter", "No latency", "With latency", "Slowest of the six runs"], every
        ),
        "spender": table(["Limiter", "Paceline"], ([it, cell(shared, it)] for it in pair)),
        "ways": table(
            ["Limiter", "`send`", "got, under `run --host`", "httpx", "requests", "`fetch`"],
            ([it, *(cell(ways, it, peer) for peer in columns)] for it in SIX),
        ),
    }


def odd_windows() -> Tables:
    windows = [f"odd-{kind}-{length}" for kind in ("fixed", "log") for length in ("7s", "13s")]
    names = [[f"{it}-no-reset", f"{it}-silent"] for it in windows]
    results = matrix(["paceline"], (name for pair in names for name in pair))
    rows = ([it, *(cell(results, name) for name in pair)] for it, pair in zip(windows, names))
    return {"odd": table(["Limiter", "Limit and Remaining", "No headers"], rows)}


def guide() -> Tables:
    titles = ["Client", "Requests", "429s", "Exit code of `verify`", "Causes named"]
    return {"guide": table(titles, printed("guide"))}


def picture() -> Tables:
    printed("picture")
    return {}


def models() -> Tables:
    results = runs("models", "--apis", "openai")
    results += runs("models", "--apis", "anthropic", "--clients", "send", "sdk")
    results += runs("models", "--apis", "litellm", "--clients", "send")
    results += runs("models", "--mixed", "--clients", "send", "proxied")
    keys = ["rejected_per_100", "lost", "paid_twice"]
    rows = (
        [
            it["api"] + ", mixed" * it["mixed"],
            it["client"],
            f"{it['quota_used']:.2f}",
            *(it[key] for key in keys),
        ]
        for it in results
    )
    titles = ["API", "Client", "Share of the limit used", "429s per 100", "Lost", "Paid twice"]
    return {"models": table(titles, rows)}


def crowd() -> Tables:
    return {"crowd": printed("crowd", "--jobs", "2")}


def children() -> Tables:
    results = runs("children")
    many = ["--clients", "paceline", "--parents", "100000", "--most", "10", "--unlimited"]
    results += [
        it | {"client": "paceline, 100,000 parents, no limit"} for it in runs("children", *many)
    ]
    keys = ["client", "seconds", "rejected", "lost", "repeated", "peak_mb", "lines"]
    titles = ["Client", "Seconds", "429s", "Lost", "Repeated", "Peak MB", "Lines of set-up"]
    return {"children": table(titles, ([it[key] for key in keys] for it in results))}


def neighbours() -> Tables:
    names = {
        "none": "No import",
        "at-once": "The guide's bad loop: retry at once",
        "backoff": "The guide's good loop: obey `Retry-After`",
        "sdk": "The OpenAI SDK's retries",
        "paceline": "`paceline import`",
        "paceline-gentle": "The same, with `--concurrency 2`",
    }
    rows = (
        [
            names[it["client"]],
            it["stored"],
            it["transactions_per_row"] or "",
            f"{it['quiet_p50_ms']}, {it['quiet_p99_ms']}",
            it["seconds"] if it["stored"] else "",
        ]
        for it in runs("neighbours")
    )
    titles = ["Rows stored", "Transactions per row", "Quiet tenant's p50 and p99, ms", "Seconds"]
    return {"neighbours": table(["The busy tenant", *titles], rows)}


def bindings() -> Tables:
    titles = ["Library", "Requests a second, alone", "Share of that with Paceline"]
    return {"bindings": table(titles, printed("bindings"))}


def alone() -> Tables:
    return {"alone": printed("alone")}


def proxy() -> Tables:
    proxies = ["nginx", "haproxy", "paceline"]

    def measure(name: str, *flags: str) -> dict[str, Any]:
        definition = str(ROOT / f"overhead/{name}.toml")
        return runs("overhead/measure", definition, "--quota", "--seconds", "2", *flags)[0]

    rounds = [[measure(it)["cpu_us_per_request"] for it in proxies] for _ in range(5)]
    rows = [
        [
            name,
            median(it[index] for it in rounds),
            f"{median(it[index] / it[0] for it in rounds):.2f}",
            f"{measure(name, '--count', 'instructions')['instructions']:,}",
            measure(name, "--count", "system_calls")["system_calls"],
        ]
        for index, name in enumerate(proxies)
    ]
    return {
        "proxy": table(["Proxy", "CPU, µs", "Over nginx's", "Instructions", "System calls"], rows),
        "proxy-memory": table(["The proxy serves", "Peak memory"], printed("scale", "proxy")),
    }


def scale() -> Tables:
    stores = ["Command", "With no store", "With a directory", "With Valkey"]
    senders = ["Senders", "Acknowledged a second", "p99"]
    return {
        "unlimited": table(["Job", "Result"], printed("scale", "unlimited", "paging", "growth")),
        "stores": table(stores, printed("scale", "sharing")),
        "webhooks": table(senders, printed("scale", "webhooks")),
    }


def simulation() -> Tables:
    return {
        "suites": printed(SIM, "1000..1150"),
        "scenes": printed(SIM, "1000..1021", "scenes"),
        "simulated-crowds": printed(SIM, "crowds"),
    }


def live_scenes() -> Tables:
    return {"live-scenes": printed(SIM, "1000..1005", "live", PACELINE)}


def invented() -> Tables:
    test = ["cargo", "test", "--workspace", "--all-features", "--test", "cli", "invented"]
    env = os.environ | {"PACELINE_SEEDS": "1000-3000"}
    said = subprocess.check_output(
        [*test, "--", "--nocapture"], cwd=ROOT.parent, env=env, text=True
    )
    rows = re.findall(r"(\w+): (\d+) runs, (\d+) wrong; (\d+) healthy, (\d+) of them", said)
    titles = ["Kind", "Runs", "Wrong with exit 0", "Healthy runs", "False alarms among those"]
    return {"invented": table(titles, sorted(rows))}


Part = Callable[[], Tables]
# The parts of one list mostly wait for a limit, so they run side by side.
WAITING: list[list[Part]] = [
    [limiters, odd_windows, guide, picture],
    [models, crowd],
    [live_scenes],
]
# These need the processors to themselves.
BUSY: list[Part] = [children, neighbours, alone, bindings, proxy, scale, simulation, invented]
