// Makes 50 requests, and knows nothing of Paceline: unchanged.mjs fetch|https URL
import assert from "node:assert";
import https from "node:https";

const [library, url] = process.argv.slice(2);
const agent = new https.Agent({ keepAlive: true });
const getters = {
  fetch: async (url) => (await fetch(url)).status,
  https: (url) =>
    new Promise((resolve) => https.get(url, { agent }, (it) => resolve(it.resume().statusCode))),
};
const calls = Array.from({ length: 50 }, (_, n) => getters[library](`${url}/items/${n}`));
assert.deepEqual(new Set(await Promise.all(calls)), new Set([200]));
