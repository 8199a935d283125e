"""Tests of the Python package as a part of a whole program. test_packages.py runs them."""

import asyncio
import io
import logging
import os
import signal
import socket
import subprocess
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import aiohttp
import httpx
import openai
import paceline
import requests
import trio
import urllib3
from limited_api import LimitedApi


async def with_aiohttp(method, url, middlewares=(), **options):
    async with aiohttp.ClientSession(middlewares=middlewares) as session:
        response = await session.request(method, url, **options)
        await response.read()
        response.status_code = response.status
        return response


async def with_async_httpx(method, url, **options):
    async with httpx.AsyncClient() as client:
        return await client.request(method, url, **options)


UNCHANGED = [
    requests.request,
    httpx.request,
    lambda *args, **options: asyncio.run(with_aiohttp(*args, **options)),
    lambda *args, **options: asyncio.run(with_async_httpx(*args, **options)),
    lambda *args, **options: trio.run(lambda: with_async_httpx(*args, **options)),
]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def waiting_for(api):
    return sum(it["waiting"] for it in paceline.status() if it["name"] == api.url)


class Install(unittest.TestCase):
    def each_library(self, **settings):
        for send in UNCHANGED:
            with LimitedApi() as api, paceline.install(**settings):
                yield api, send

    def test_a_refusal_is_absorbed_until_it_is_undone(self):
        for api, send in self.each_library():
            for path in ("/busy/1", "/disguised"):
                answer = send("POST", api.url + path, json=[1])
                self.assertEqual((answer.status_code, api.accepted[path]), (200, 2))
                self.assertGreater(paceline.waited(answer), 0.1)
            paceline.uninstall()
            self.assertEqual(send("GET", f"{api.url}/busy/2").status_code, 429)

    def test_the_end_of_an_inner_block_puts_back_the_outer_one(self):
        for api, send in self.each_library():
            with paceline.install(hosts="a.test"):
                self.assertEqual(send("GET", f"{api.url}/busy/1").status_code, 429)
            self.assertEqual(send("GET", f"{api.url}/busy/2").status_code, 200)

    def test_only_the_named_hosts_are_paced(self):
        for api, send in self.each_library(hosts=["localhost"]):
            self.assertEqual(send("GET", f"{api.url}/busy/1").status_code, 429)
            named = api.url.replace("127.0.0.1", "localhost")
            self.assertEqual(send("GET", f"{named}/busy/2").status_code, 200)

    def test_a_spent_limit_is_a_429_with_the_time_to_come_back(self):
        for api, send in self.each_library(limits="1/min", max_wait=timedelta(seconds=2)):
            answers = [send("GET", f"{api.url}/items") for _ in range(2)]
            self.assertEqual([it.status_code for it in answers], [200, 429])
            self.assertGreater(int(answers[1].headers["retry-after"]), 20)
            self.assertEqual(api.accepted.total(), 1)

    def test_steering_headers_are_obeyed_and_never_forwarded(self):
        for api, send in self.each_library(limits="1/min"):
            send("GET", api.url + "/items", headers={"Paceline-Priority": "high"})
            self.assertNotIn("Paceline-Priority", api.headers[0])
            hasty = send("GET", api.url + "/items", headers={"Paceline-Max-Wait": "1s"})
            with paceline.options(max_wait=1, cost=2, priority="low"):
                self.assertEqual(send("GET", api.url + "/items").status_code, 429)
            self.assertEqual(hasty.status_code, 429)

    def test_a_retry_of_a_lost_write_keeps_its_key(self):
        errors = (requests.ConnectionError, httpx.TransportError, aiohttp.ServerDisconnectedError)
        for api, send in self.each_library():
            for body in (1, 1, 2):
                self.assertRaises(errors, send, "POST", f"{api.url}/lost", json=body)
            first, retry, other = (it["Idempotency-Key"] for it in api.headers)
            self.assertTrue(first == retry != other)

    def test_an_address_where_nobody_listens_is_tried_once(self):
        errors = (requests.ConnectionError, httpx.ConnectError, aiohttp.ClientConnectorError)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            for _, send in self.each_library():
                with self.assertRaises(errors) as caught:
                    send("GET", f"http://127.0.0.1:{unused.getsockname()[1]}/")
                self.assertNotRegex(str(caught.exception), r"\d attempts")

    def test_a_client_that_is_paced_already_takes_one_permit(self):
        middleware = [paceline.aiohttp.Middleware()]
        adapted = requests.Session()
        adapted.mount("http://", paceline.requests.Adapter())
        for get in [
            paceline.requests.Session().get,
            adapted.get,
            httpx.Client(transport=paceline.httpx.Transport()).get,
            lambda url: asyncio.run(with_aiohttp("GET", url, middleware)),
        ]:
            with LimitedApi() as api, paceline.install(limits="1/h", store="none"):
                self.assertEqual(get(f"{api.url}/busy").status_code, 200)


class Library(unittest.TestCase):
    def setUp(self):
        self.api = self.enterContext(LimitedApi())

    def python(self, source):
        command = [sys.executable, "-c", source, self.api.url]
        process = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        return process

    def test_an_sdk_gets_its_own_rate_limit_error(self):
        http = openai.DefaultHttpxClient(transport=paceline.httpx.Transport(limits="1/h"))
        sdk = openai.OpenAI(base_url=self.api.url, api_key="test", http_client=http, max_retries=0)
        sdk.chat.completions.create(model="small", messages=[])
        self.assertRaises(
            openai.RateLimitError, sdk.chat.completions.create, model="s", messages=[]
        )

    def test_a_client_s_proxy_and_trust_env_hold_and_it_is_still_paced(self):
        # The API takes a request that is meant for a proxy too.
        for client in [
            httpx.Client(proxy=self.api.url, transport=paceline.httpx.Transport()),
            httpx.Client(mounts={"all://": paceline.httpx.Transport(proxy=self.api.url)}),
        ]:
            client.post("http://a.test/items")
            self.assertIn("Idempotency-Key", self.api.headers[-1])
        with LimitedApi() as proxy, mock.patch.dict(os.environ, http_proxy=proxy.url):
            httpx.Client(trust_env=False, transport=paceline.httpx.Transport()).get(self.api.url)
            with mock.patch.dict(os.environ, no_proxy=self.api.host):
                httpx.Client(transport=paceline.httpx.Transport()).get(self.api.url)
            self.assertEqual(proxy.bodies, [])

    def test_a_lost_write_behind_a_proxy_is_sent_once(self):
        proxies = {"http": self.api.url}
        with self.assertRaises(paceline.UnknownOutcomeError):
            paceline.requests.Session().post("http://a.test/lost", proxies=proxies)
        self.assertEqual(len(self.api.bodies), 1)

    def test_an_adapter_s_own_retries_are_not_multiplied(self):
        session = paceline.requests.Session()
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(2)))
        self.assertRaises(requests.ConnectionError, session.get, f"{self.api.url}/lost")
        self.assertEqual(self.api.accepted["/lost"], 3)

    def test_aiohttp_sends_a_file_again_and_streams_an_answer(self):
        async def run():
            middlewares = [paceline.aiohttp.Middleware(max_wait=5)]
            async with aiohttp.ClientSession(self.api.url, middlewares=middlewares) as session:
                await session.post("/busy", data=io.BytesIO(b"the content"))
                for path in ("/events", "/watch"):
                    async with session.get(path) as answer:
                        first = await answer.content.readany()
                        await session.get(f"/next{path}")
                        self.assertTrue(first and await answer.content.read())
                with self.assertRaises(paceline.RateLimitedError):
                    await session.get("/closed")

        asyncio.run(run())
        self.assertEqual(self.api.bodies[:2], [b"the content"] * 2)

    def test_a_cancelled_write_is_finished_and_its_retry_gets_the_answer(self):
        async def run(name, post):
            url = f"{self.api.url}/held/{name}"
            first = asyncio.ensure_future(post(url, json=1))
            await asyncio.to_thread(wait_until, lambda: self.api.accepted[f"/held/{name}"])
            first.cancel()
            await asyncio.wait([first])
            retry = asyncio.ensure_future(post(url, json=1))
            await asyncio.to_thread(requests.get, f"{self.api.url}/next/held/{name}")
            (await retry).raise_for_status()
            self.assertEqual(self.api.accepted[f"/held/{name}"], 1)

        async def both():
            async with httpx.AsyncClient(transport=paceline.httpx.AsyncTransport()) as client:
                await run("httpx", client.post)
            async with aiohttp.ClientSession(middlewares=[paceline.aiohttp.Middleware()]) as client:
                await run("aiohttp", client.post)

        asyncio.run(both())

    def test_closing_ends_the_calls_that_wait_and_a_long_wait_is_logged(self):
        for client in [
            paceline.requests.Session(limits="1/min"),
            httpx.Client(transport=paceline.httpx.Transport(limits="1/min")),
        ]:
            with LimitedApi() as api, ThreadPoolExecutor() as pool:
                client.get(api.url + "/items")
                with self.assertLogs("paceline", logging.WARNING) as logs:
                    calls = [pool.submit(client.post, api.url + "/items") for _ in range(3)]
                    wait_until(lambda: logs.output and waiting_for(api) == 3)
                self.assertIn("the stated limit is reached", logs.output[0])
                client.close()
                for call in calls:
                    self.assertIn("closed", str(call.exception(30)))
                self.assertEqual(api.accepted.total(), 1)

    def test_ctrl_c_ends_the_waits_of_other_threads(self):
        process = self.python("""
import concurrent.futures, signal, sys, paceline, requests
signal.signal(signal.SIGINT, signal.default_int_handler)
paceline.install(limits="1/min")
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(requests.post, [sys.argv[1] + "/items"] * 4))
""")
        self.assertIn("Paceline is waiting", process.stderr.readline())
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=40)
        self.assertEqual(self.api.accepted.total(), 1)

    def test_other_greenlets_run_while_one_waits(self):
        for patches in ("", "thread=False, select=False"):
            process = self.python(f"""
from gevent import monkey; monkey.patch_all({patches})
import gevent, sys, paceline
session = paceline.requests.Session(limits="1/2s", store="none")
calls = [gevent.spawn(session.get, sys.argv[1] + "/items") for _ in range(2)]
calls[0].get()
assert paceline.status()[0]["waiting"] == 1
calls[1].get()
""")
            self.assertEqual((process.communicate(timeout=60)[1], process.returncode), ("", 0))

    def test_settings_take_python_s_values_and_an_error_names_the_key(self):
        paceline.requests.Session(max_wait=30, reserve=0.3, limits=("1/s", "9/min"), quota=None)
        for key, value in [
            ("reserve", -1),
            ("max_wait", float("nan")),
            ("limits", 5),
            ("hosts", "a/b"),
        ]:
            self.assertRaisesRegex(ValueError, f"^{key}", paceline.install, **{key: value})
