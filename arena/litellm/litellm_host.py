"""Serves LiteLLM's proxy on the arena's port and logs the answer to each prompt."""

import json
import os
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import uvicorn
from litellm.proxy.proxy_server import app

Message = dict[str, Any]


async def logged(
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    arrived, content = time.time(), bytearray()

    async def receive_and_keep() -> Message:
        message = await receive()
        content.extend(message.get("body", b""))
        return message

    async def log_and_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            log(arrived, content, message["status"])
        await send(message)

    await app(scope, receive_and_keep, log_and_send)


def log(arrived: float, content: bytearray, status: int) -> None:
    with suppress(ValueError, LookupError):  # Not one of the batch's prompts.
        body = json.loads(content)
        number = int(body["messages"][0]["content"].split()[0])
        record = {"time": arrived, "prompt": number, "model": body["model"], "status": status}
        os.write(1, f"{json.dumps(record)}\n".encode())


os.environ["LITELLM_MASTER_KEY"] = f"sk-{secrets.token_hex()}"  # It needs one to start.
uvicorn.run(
    logged,
    host="127.0.0.1",
    port=int(os.environ["ARENA_PORT"]),
    log_level="warning",
    timeout_keep_alive=120,  # The default of 5 s would close connections during a wait.
)
