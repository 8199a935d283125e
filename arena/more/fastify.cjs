// @fastify/rate-limit with its default headers, whose Reset is a delay.
const { policies, serve } = require("node_host.cjs");

const [{ limit, window_s }] = policies;
const app = require("fastify")();

app.register(require("@fastify/rate-limit"), { max: limit, timeWindow: window_s * 1000 });
app.after(() => app.all("/*", async () => ({ ok: true })));
app.ready(() => serve(app.routing));
