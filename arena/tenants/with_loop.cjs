// Stores people with one of the two loops in the Norbelys guide: with_loop.cjs at-once|backoff
const { setTimeout: sleep } = require("node:timers/promises");
const { runBatch } = require("batch.cjs");

/** @type {(url: string) => Promise<Response>} */
async function post(url) {
  const response = await fetch(new URL("/people", url), {
    method: "POST",
    headers: { authorization: "Bearer busy-token" },
    body: JSON.stringify({ email: `p${url.split("/").pop()}@example.com` }),
  });
  await response.arrayBuffer();
  return response;
}

runBatch(async (url) => {
  for (let retries = 0; ; retries++) {
    const { status, headers } = await post(url);
    if (status !== 429) return status === 201 ? 200 : status;
    if (process.argv[2] === "at-once") continue;
    // This API always names a wait, which the guide's loop prefers to its own.
    if (retries === 5) return status;
    await sleep(1000 * Number(headers.get("retry-after")));
  }
});
