"""Does each step through one SDK, on its default settings: sdks.py SDK STEP...

A step is `read-N` or `write-N`. The first error ends the program, as it would a script.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from typing import Any

URL = os.environ["API_URL"]
LOOP = asyncio.new_event_loop()
Step = Callable[[str], object]


def said(step: str) -> Any:
    return [{"role": "user", "content": step}]


def openai() -> tuple[Step, Step]:
    from openai import OpenAI

    client = OpenAI(base_url=URL, api_key="test")
    return (
        lambda step: client.chat.completions.create(model="small", messages=said(step)),
        lambda step: client.vector_stores.create(name=step),
    )


def anthropic() -> tuple[Step, Step]:
    from anthropic import Anthropic

    client = Anthropic(base_url=URL, api_key="test")
    params: Any = {"model": "small", "max_tokens": 10, "messages": said("hello")}
    return (
        lambda step: client.messages.create(model="small", max_tokens=10, messages=said(step)),
        lambda step: client.messages.batches.create(
            requests=[{"custom_id": step, "params": params}]
        ),
    )


def langchain() -> tuple[Step, Step]:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=URL, api_key=lambda: "test", model="small")
    return model.invoke, lambda step: LOOP.run_until_complete(model.ainvoke(step))


def litellm() -> tuple[Step, Step]:
    # mypy takes the folder arena/litellm for this package.
    import litellm as package

    sdk: Any = package

    options = {"model": "openai/small", "api_base": URL, "api_key": "test"}
    return (
        lambda step: sdk.completion(messages=said(step), **options),
        lambda step: LOOP.run_until_complete(sdk.acompletion(messages=said(step), **options)),
    )


def pygithub() -> tuple[Step, Step]:
    from github import Auth, Github

    repository = Github(base_url=URL, auth=Auth.Token("test"), lazy=True).get_repo("acme/app")
    return lambda step: repository.get_label(step).color, repository.create_issue


def stripe() -> tuple[Step, Step]:
    import stripe

    stripe.api_base, stripe.api_key = URL, "test"
    # It ships its own roots, and reads no variable for others.
    stripe.ca_bundle_path = os.environ["TEST_CA"]
    return stripe.Customer.retrieve, lambda step: stripe.Customer.create(name=step)


def slack_sdk() -> tuple[Step, Step]:
    from slack_sdk import WebClient

    client = WebClient(token="test", base_url=f"{URL}/")
    return (
        lambda step: client.users_info(user=step),
        lambda step: client.chat_postMessage(channel="general", text=step),
    )


def googleapiclient() -> tuple[Step, Step]:
    from googleapiclient.discovery import build

    service = build("tasks", "v1", developerKey="test", client_options={"api_endpoint": URL})
    return (
        lambda step: service.tasklists().get(tasklist=step).execute(),
        lambda step: service.tasklists().insert(body={"title": step}).execute(),
    )


def boto3() -> tuple[Step, Step]:
    import boto3

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("dynamodb", endpoint_url=URL, region_name="eu-west-1", **keys)
    return (
        lambda step: client.get_item(TableName="items", Key={"id": {"S": step}}),
        lambda step: client.put_item(TableName="items", Item={"id": {"S": step}}),
    )


def aiohttp() -> tuple[Step, Step]:
    import aiohttp

    async def open_session() -> aiohttp.ClientSession:
        return aiohttp.ClientSession(raise_for_status=True, trust_env=True)

    async def call(method: str, path: str, body: object = None) -> object:
        async with session.request(method, URL + path, json=body) as response:
            return await response.json()

    session = LOOP.run_until_complete(open_session())
    return (
        lambda step: LOOP.run_until_complete(call("GET", f"/items/{step}")),
        lambda step: LOOP.run_until_complete(call("POST", "/items", {"name": step})),
    )


SDKS = [openai, anthropic, langchain, litellm, pygithub, stripe, slack_sdk, googleapiclient]
SDKS += [boto3, aiohttp]

if os.environ.get("WITH_PACKAGE"):
    import paceline

    paceline.install()
read, write = next(sdk for sdk in SDKS if sdk.__name__ == sys.argv[1])()
for step in sys.argv[2:]:
    (write if step.startswith("write") else read)(step)
