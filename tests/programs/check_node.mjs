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
  assert.throws(() => createFetch({ limit: "1/s" }), /unknown field `limit`/);
});
