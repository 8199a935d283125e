// Tests of the installed Node package, against the API at $API. test_packages.py runs them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createFetch, fetch, RateLimitedError, UnknownOutcomeError } from "paceline";

const api = process.env.API;

test("many calls at once each get their own answer, with its URL", async () => {
  const urls = Array.from({ length: 50 }, (_, n) => `${api}/items/${n}`);
  for (const [n, response] of (await Promise.all(urls.map((url) => fetch(url)))).entries()) {
    assert.deepEqual(
      [response.clone().url, await response.json()],
      [urls[n], { path: `/items/${n}` }],
    );
  }
});

test("a refusal is absorbed, whatever form the request takes", async () => {
  const form = new FormData();
  form.set("f", new Blob(["the content"]));
  for (const [path, args] of [
    ["/busy/form", (url) => [url, { method: "POST", body: form }]],
    ["/busy/request", (url) => [new Request(url, { method: "POST", body: "the content" })]],
    ["/disguised", (url) => [new URL(url), { method: "post", body: "the content" }]],
  ]) {
    assert.deepEqual(await (await fetch(...args(api + path))).json(), { path });
  }
});

test("a redirect is followed, and a refusal at its end repeats only the last request", async () => {
  for (const status of [303, 307]) {
    const init = { method: "POST", body: new URLSearchParams({ status }) };
    const response = await fetch(`${api}/${status}/busy/${status}`, init);
    assert.deepEqual([response.url, response.redirected], [`${api}/busy/${status}`, true]);
  }
  assert.equal((await fetch(`${api}/303/items`, { redirect: "manual" })).status, 303);
});

test("a body can be read in any form, and only once", async () => {
  const expected = '{"path": "/items"}';
  for (const read of [
    (it) => it.text(),
    async (it) => (await it.blob()).text(),
    (it) => new Response(it.body).text(),
  ]) {
    const response = await fetch(`${api}/items`);
    assert.deepEqual([response.bodyUsed, await read(response)], [false, expected]);
    assert.equal(response.bodyUsed, true);
    await assert.rejects(response.json(), TypeError);
  }
});

test("a write whose answer is lost has an unknown outcome", async () => {
  await assert.rejects(fetch(`${api}/lost`, { method: "POST" }), UnknownOutcomeError);
});

test("a stream's first piece arrives before its second is sent", async () => {
  for (const path of ["/events", "/watch"]) {
    const reader = (await fetch(api + path)).body.getReader();
    assert.equal((await reader.read()).done, false);
    await fetch(`${api}/next${path}`);
    assert.deepEqual([(await reader.read()).done, (await reader.read()).done], [false, true]);
  }
});

test("a signal ends a wait, and a wait that is too long is an error", async () => {
  const init = { headers: { authorization: "Bearer other" } };
  const signal = AbortSignal.timeout(500);
  await assert.rejects(fetch(`${api}/closed`, { ...init, signal }), { name: "TimeoutError" });
  await assert.rejects(
    createFetch({ maxWait: "2s" })(`${api}/closed`, init),
    (error) => error instanceof RateLimitedError && error.retryAfter > 20,
  );
});

test("a wrong setting is refused by name", () => {
  assert.throws(() => createFetch({ limit: "1/s" }), /limit: unknown field .*`maxWait`/);
  assert.throws(() => createFetch({ idempotent: true, maxWait: "soon" }), /maxWait: write a dur/);
});

test("a stream that is dropped unread gives its place to the next call", async () => {
  const one = createFetch({ concurrency: 1, quota: "dropped" });
  await one(`${api}/events`).then(() => {});
  const collecting = setInterval(globalThis.gc, 50);
  const next = one(`${api}/items`, { signal: AbortSignal.timeout(10_000) });
  assert.equal((await next.finally(() => clearInterval(collecting))).status, 200);
});
