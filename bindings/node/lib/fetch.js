// Makes the attempts that the Rust code asks for, with the built-in `fetch`.
import { setImmediate } from "node:timers/promises";
import { errorFor, failureKind } from "./errors.js";
import { IS_FINAL, native, packHeaders, WATCHES_BODY, withHeaders } from "./native.js";
import { failure, isRedirect, MAX_REDIRECTS, redirected } from "./redirect.js";
import { prepare, preparePlain } from "./request.js";
import { Started, withBody, withBytes } from "./response.js";
import { pacerFor } from "./settings.js";

/** @typedef {import("./native.js").Call} Call */
/** @typedef {import("./request.js").Prepared} Prepared */
/** @typedef {{ response?: Response, body?: Started, error?: any }} Attempt */

// Taken now, since a program may go on to replace the global with ours.
const builtIn = globalThis.fetch;

let lastCall = 0;
let openCalls = 0;
/** @type {number | undefined} */
let defaultPacer;

/** @type {typeof globalThis.fetch} */
export async function fetch(input, init) {
  defaultPacer ??= pacerFor({});
  return await send(defaultPacer, input, init ?? {});
}

/** @type {typeof import("../index.d.ts").createFetch} */
export function createFetch(settings = {}) {
  const pacer = pacerFor(settings);
  return (input, init) => send(pacer, input, init ?? {});
}

/** @type {(pacer: number, input: string | URL | Request, init: RequestInit) => Promise<Response>} */
async function send(pacer, input, init) {
  let request = preparePlain(input, init) ?? (await prepare(input, init));
  for (let redirects = 0; ; redirects++) {
    const response = await pace(pacer, request);
    if (request.redirect === "manual" || !isRedirect(response)) {
      return redirects ? Object.defineProperty(response, "redirected", { value: true }) : response;
    }
    discard({ response });
    if (request.redirect === "error") throw failure("unexpected redirect");
    if (redirects === MAX_REDIRECTS) throw failure("redirect count exceeded");
    request = redirected(request, response);
  }
}

/** @type {(pacer: number, request: Prepared) => Promise<Response>} */
async function pace(pacer, request) {
  const { method, headers, signal } = request.init;
  if (!request.url.startsWith("http")) return builtIn(request.input, request.init);
  signal?.throwIfAborted();
  const call = ++lastCall;
  const packed = headers ? packHeaders(headers) : "";
  native.begin(call, pacer, method?.toUpperCase() ?? "GET", request.url, packed, request.content);
  /** @type {Attempt} */
  let last = {};
  openCalls++;
  try {
    for (;;) {
      const step = poll(call, last) ?? (await wait(call, last, signal));
      if (typeof step === "number") return deliver(call, last, step);
      discard(last);
      last = await attempt(call, request, step);
    }
  } catch (error) {
    native.end(call);
    discard(last);
    throw error;
  } finally {
    openCalls--;
  }
}

/** @type {(call: Call, last: Attempt) => string | number | null} */
function poll(call, last) {
  try {
    return native.poll(call);
  } catch (error) {
    throw errorFor(error, last.error);
  }
}

/** @type {(call: Call, last: Attempt, signal?: AbortSignal | null) => Promise<string | number>} */
async function wait(call, last, signal) {
  // A signal of its own, since Node warns when many calls listen to one.
  const own = signal && AbortSignal.any([signal]);
  const close = () => native.end(call);
  own?.addEventListener("abort", close);
  try {
    for (;;) {
      signal?.throwIfAborted();
      const step = poll(call, last);
      if (step !== null) return step;
      await native.due(call);
    }
  } finally {
    own?.removeEventListener("abort", close);
  }
}

/** @type {(call: Call, request: Prepared, added: string) => Promise<Attempt>} */
async function attempt(call, { input, init }, added) {
  try {
    const own = added ? { ...init, headers: withHeaders(init.headers, added) } : init;
    const response = await builtIn(input, own);
    if (openCalls > 1) await endOfTurn();
    // fetch undoes any compression.
    const wanted = native.onHead(
      call,
      response.status,
      packHeaders(response.headers, "content-encoding"),
    );
    // No copy can be made of a response whose status is above 599.
    if (!wanted || !response.body || response.status > 599) return { response };
    const body = new Started(response.body);
    await body.read(wanted);
    native.onStart(call, body.start, body.isWhole);
    return { response, body };
  } catch (/** @type {any} */ error) {
    const kind = failureKind(error);
    if (!kind || init.signal?.aborted) throw error;
    native.onFailure(call, kind, error.cause.message || error.cause.code);
    return { error };
  }
}

/** @type {Promise<void> | null} */
let turn = null;

/**
 * The answers that arrive in one turn of the event loop are reported together. Taken one at a
 * time, the native code and fetch's own push each other out of the processor's cache, which costs
 * a quarter of the throughput.
 */
function endOfTurn() {
  turn ??= setImmediate().then(() => {
    turn = null;
  });
  return turn;
}

/** @type {(call: Call, last: Attempt, flags: number) => Response} */
function deliver(call, last, flags) {
  const response = /** @type {Response} */ (last.response);
  const watcher = flags & WATCHES_BODY && response.body ? call : null;
  if (!watcher) native.end(call);
  const body = last.body ?? (watcher && response.body && new Started(response.body));
  if (!body) return response;
  if (body.isWhole && !(flags & IS_FINAL)) return withBytes(response, body.start);
  const copy = withBody(response, body.isWhole ? body.start : body.resumed(watcher));
  if (flags & IS_FINAL) copy.headers.set("x-should-retry", "false");
  return copy;
}

/** @param {Attempt} attempt */
function discard({ response, body }) {
  (body?.reader ?? response?.body)?.cancel().catch(() => {});
}
