// Tests of the Node package as a part of a whole program, against the API at $API.
import assert from "node:assert/strict";
import { subscribe } from "node:diagnostics_channel";
import { createServer } from "node:net";
import { test } from "node:test";
import { createFetch, fetch, install, interceptor, status, waited } from "paceline";
import { Agent, Pool, request, setGlobalDispatcher } from "undici";

const api = process.env.API;
const builtIn = globalThis.fetch;
const seen = async (path) => (await builtIn(`${api}/seen${path}`)).json();

test("install paces fetch and undici until it is undone", async () => {
  const uninstall = install();
  assert.equal((await globalThis.fetch(`${api}/busy/1`)).status, 200);
  assert.equal((await globalThis.fetch(`${api}/busy/2`, { dispatcher: new Agent() })).status, 200);
  const answer = await request(`${api}/busy/3`, { method: "POST", body: "1", headers: ["a", "b"] });
  assert.deepEqual(await answer.body.json(), { path: "/busy/3" });
  assert.ok(waited(answer) > 0.5);
  setGlobalDispatcher(new Agent());
  assert.equal((await request(`${api}/busy/4`)).statusCode, 200);
  assert.equal((await new Pool(api).request({ method: "GET", path: "/busy/7" })).statusCode, 200);
  uninstall();
  assert.equal(globalThis.fetch, builtIn);
  assert.equal((await request(`${api}/busy/5`)).statusCode, 429);
});

test("install leaves other hosts alone, and answers a spent limit with a 429", async (t) => {
  t.after(install({ hosts: "localhost", limits: "1/min", maxWait: 2, quota: "named" }));
  const named = api.replace("127.0.0.1", "localhost");
  for (const [url, expected] of [
    [named, 200],
    [api, 200],
    [named, 429],
  ]) {
    const headers = { authorization: "Bearer hosts" };
    assert.equal((await globalThis.fetch(`${url}/items`, { headers })).status, expected);
  }
});

test("an interceptor paces a dispatcher of one's own", async () => {
  const dispatcher = new Agent().compose(interceptor({ quota: "own" }));
  assert.equal((await request(`${api}/busy/6`, { dispatcher })).statusCode, 200);
});

test("a Request that is given as init keeps its method", async () => {
  await fetch(`${api}/items/init`, new Request(api, { method: "POST", headers: { a: "b" } }));
  const [headers] = await seen("/items/init");
  assert.ok(headers.a === "b" && headers["idempotency-key"]);
});

test("a call's options are obeyed, and an SDK gets a response for a spent limit", async () => {
  const paced = createFetch({ limits: "1/min", quota: "steered" });
  await paced(`${api}/items/steered`, { headers: { "Paceline-Cost": "2" }, priority: "high" });
  assert.ok(!JSON.stringify(await seen("/items/steered")).match(/paceline/i));
  const hasty = { paceline: { maxWait: 1 } };
  await assert.rejects(paced(api, hasty), { name: "RateLimitedError" });
  const answer = await paced(api, { ...hasty, headers: { "user-agent": "Vendor/JS 1.0" } });
  assert.deepEqual([answer.status, (await answer.json()).error.code], [429, "rate-limited"]);
  await assert.rejects(paced(api, { paceline: { cost: "much" } }), /Cost is a number/);
});

test("a long wait is published, and shows in the status", async () => {
  const paced = createFetch({ limits: "1/min", quota: "long" });
  await paced(`${api}/items`);
  const controller = new AbortController();
  const call = paced(`${api}/items`, { signal: controller.signal });
  const notice = await new Promise((resolve) => subscribe("paceline:wait", resolve));
  assert.deepEqual([notice.quota, notice.reason, notice.wait > 20], ["long", "ceiling", true]);
  assert.equal(status().find((it) => it.name === "long").waiting, 1);
  controller.abort();
  await assert.rejects(call, { name: "AbortError" });
});

test("a write that is given up is finished, and its retry gets the answer", async () => {
  for (const isAnsweredFirst of [false, true]) {
    const path = `/held/${isAnsweredFirst}`;
    const post = (signal) => fetch(api + path, { method: "POST", body: "1", signal });
    const controller = new AbortController();
    const first = post(controller.signal);
    while (!(await seen(path)).length);
    controller.abort();
    await assert.rejects(first, { name: "AbortError" });
    const early = isAnsweredFirst ? null : post();
    await builtIn(`${api}/next${path}`);
    while (isAnsweredFirst && status().some((it) => it.inFlight)) await seen(path);
    assert.deepEqual(await (await (early ?? post())).json(), { path });
    assert.equal((await seen(path)).length, 1);
    await post();
    assert.equal((await seen(path)).length, 2);
  }
});

test("a response whose reason is not Latin-1 can be cloned", async (t) => {
  const head = "HTTP/1.1 200 Хорошо\r\ncontent-length: 2\r\nconnection: close\r\n\r\n";
  const server = createServer((socket) => socket.once("data", () => socket.end(`${head}{}`)));
  t.after(() => server.close());
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const response = await fetch(`http://127.0.0.1:${server.address().port}`);
  assert.deepEqual(await response.clone().json(), {});
});
