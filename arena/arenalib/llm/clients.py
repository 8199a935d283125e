"""The command line of each client."""

import json
from pathlib import Path
from typing import Any

from ..definition import ROOT
from ..paceline import PACELINE
from .anthropic import Anthropic
from .openai import OpenAI

CLIENTS = ["send", "proxied", "transport", "sdk"]
SDK_THREADS = 128


def client_command(
    client: str, api: str, url: str, bodies: list[Any], concurrency: int | None, work: Path
) -> list[str]:
    """Writes the client's input into `work`. The command needs ARENA_URL and ARENA_KEY."""
    vendor, batch = Anthropic if api == "anthropic" else OpenAI, work / "batch.jsonl"
    lines = [{"url": vendor.path, "body": body} for body in bodies]
    batch.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    if client == "send":
        flags = ["--concurrency", str(concurrency)] if concurrency else []
        return [
            PACELINE,
            "send",
            str(batch),
            "--base-url",
            url,
            "--bearer-env",
            "ARENA_KEY",
            "-o",
            str(work / "results.jsonl"),
            *flags,
        ]
    sdk = "anthropic" if vendor is Anthropic else "openai"
    program = [
        str(ROOT / "peers/run"),
        "models/sdk",
        sdk,
        str(batch),
        str(concurrency or SDK_THREADS),
    ]
    if client == "proxied":
        return [PACELINE, "run", url, "--url-env", "ARENA_URL", "--", *program]
    return [*program, "paced"] if client == "transport" else program
