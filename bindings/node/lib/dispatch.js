// Paces requests where undici dispatches them. The built-in `fetch` is undici too, and dispatches
// each redirect and nothing else, so all that it does itself stays as it is.
const { stringify } = require("node:querystring");
const { buffer } = require("node:stream/consumers");
const { Exchange } = require("./exchange.js");
const { fromSecondForm, toSecondForm } = require("./handlers.js");
const { asObject, pack } = require("./headers.js");

/** @typedef {{ pacer: number, timeout: number | null, isUnchanged: boolean }} Pacing */
/** @typedef {{ dispatch(options: any, handler: any): unknown, isMockActive?: boolean }} Dispatcher */
/**
 * @typedef {object} Options
 * @property {string} method
 * @property {import("./headers.js").HeaderObject} headers
 * @property {any} [body]
 * @property {number} [headersTimeout]
 * @property {number} [bodyTimeout]
 */

// Marks a request that has been paced, for any paced dispatcher below.
const IS_PACED = Symbol.for("paceline.isPaced");
// A body of a known length up to this is held in memory for a retry.
const MAX_HELD_BODY = 64 << 20;
// Says that there is a body, although none is shown.
const UNSEEN_BODY = "transfer-encoding\nchunked\n";
/** @type {Record<string, string>} */
const STEERING = { priority: "priority", cost: "cost", maxWait: "max-wait" };

/** @type {(pacing: Pacing, inner: Dispatcher, given: any, handler: any) => unknown} */
function dispatch(pacing, inner, given, handler) {
  if (given[IS_PACED] || given.upgrade || given.method === "CONNECT") {
    return inner.dispatch(given, handler);
  }
  if (!given.origin) throw new TypeError("Paceline needs each request's origin");
  // Not a spread: with members added, that makes V8 build a new shape for each request.
  const options = Object.assign({}, given);
  options.headers = asObject(given.headers);
  options[IS_PACED] = true;
  if (pacing.timeout) options.headersTimeout = options.bodyTimeout = pacing.timeout;
  const origin = typeof given.origin === "string" ? given.origin : given.origin.origin;
  const url = origin + given.path + (given.query ? `?${stringify(given.query)}` : "");
  const headers = pack(options.headers) + (given.paceline ? steering(given.paceline) : "");

  const exchange = handler.onRequestStart
    ? new Exchange(
        pacing,
        (it, own) => inner.dispatch(it, toSecondForm(own)),
        options,
        fromSecondForm(handler),
      )
    : new Exchange(pacing, (it, own) => inner.dispatch(it, own), options, handler);
  const body = options.body ?? "";
  if (typeof body === "string" || body instanceof Uint8Array) {
    exchange.begin({ url, headers, body });
  } else if (!body[Symbol.asyncIterator]) {
    // A blob or a form can be read again, and an iterator cannot.
    exchange.begin({ url, headers: headers + UNSEEN_BODY, body: body.next ? null : "" });
  } else if (lengthIn(options.headers) <= MAX_HELD_BODY) {
    buffer(body).then(
      (bytes) => {
        options.body = bytes;
        exchange.begin({ url, headers, body: bytes });
      },
      (error) => exchange.fail(error),
    );
  } else {
    exchange.begin({ url, headers, body: null });
  }
  return true;
}

/** @type {(headers: import("./headers.js").HeaderObject) => number} */
function lengthIn(headers) {
  const name = Object.keys(headers).find((it) => it.toLowerCase() === "content-length");
  return name ? Number(headers[name]) : Infinity;
}

/** @type {(options: import("../index.d.ts").CallOptions) => string} */
function steering(options) {
  let text = "";
  for (const [key, value] of Object.entries(options)) {
    if (!STEERING[key]) throw new TypeError(`${key} is not one of priority, cost and maxWait`);
    if (value !== undefined) text += `paceline-${STEERING[key]}\n${value}\n`;
  }
  return text;
}

module.exports = { dispatch };
