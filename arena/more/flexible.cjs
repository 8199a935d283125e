// rate-limiter-flexible, which sends nothing by itself. Retry-After is added as its manual shows.
const { RateLimiterMemory } = require("rate-limiter-flexible");
const { policies, serve } = require("node_host.cjs");

const [{ limit, window_s }] = policies;
const limiter = new RateLimiterMemory({ points: limit, duration: window_s });

serve((_request, response) =>
  limiter.consume("everyone").then(
    () => response.end('{"ok":true}'),
    (refusal) => {
      response.statusCode = 429;
      response.setHeader("retry-after", Math.round(refusal.msBeforeNext / 1000) || 1);
      response.end();
    },
  ),
);
