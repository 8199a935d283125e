// Makes the attempts that the Rust code asks for, with the built-in `fetch`.
import { errorFor, failureKind } from "./errors.js";
import { IS_FINAL, native, packHeaders, WATCHES_BODY, withHeaders } from "./native.js";
import { failure, isRedirect, MAX_REDIRECTS, redirected } from "./redirect.js";
import { prepare, preparePlain } from "./request.js";
import { Started, withBody, withBytes } from "./response.js";

/** @typedef {import("./native.js").Call} Call */
/** @typedef {import("./request.js").Prepared} Prepared */
/** @typedef {{ response?: Response, body?: Started, error?: any }} Attempt */

// Taken now, since a program may go on to replace the global with ours.
const builtIn = globalThis.fetch;

/** @type {(settings: string) => typeof globalThis.fetch} */
const paced = (settings) => (input, init) => send(settings, input, init ?? {});

export const fetch = paced("{}");

/** @type {typeof import("../index.d.ts").createFetch} */
export function createFetch(settings = {}) {
  /** @type {(name: string) => string} */
  const asFlag = (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const entries = Object.entries(settings).map(([name, value]) => [asFlag(name), value]);
  const json = JSON.stringify(Object.fromEntries(entries.sort()));
  native.check(json);
  return paced(json);
}

/** @type {(settings: string, input: string | URL | Request, init: RequestInit) => Promise<Response>} */
async function send(settings, input, init) {
  let request = preparePlain(input, init) ?? (await prepare(input, init));
  for (let redirects = 0; ; redirects++) {
    const response = await pace(settings, request);
    if (request.redirect === "manual" || !isRedirect(response)) {
      return redirects ? Object.defineProperty(response, "redirected", { value: true }) : response;
    }
    discard({ response });
    if (request.redirect === "error") throw failure("unexpected redirect");
    if (redirects === MAX_REDIRECTS) throw failure("redirect count exceeded");
    request = redirected(request, response);
  }
}

/** @type {(settings: string, request: Prepared) => Promise<Response>} */
async function pace(settings, request) {
  const { method, headers, signal } = request.init;
  if (!request.url.startsWith("http")) return builtIn(request.input, request.init);
  signal?.throwIfAborted();
  const [verb, packed] = [method.toUpperCase(), packHeaders(headers)];
  const call = new native.Call(settings, verb, request.url, packed, request.content);
  /** @type {Attempt} */
  let last = {};
  try {
    for (;;) {
      const step = poll(call, last) ?? (await wait(call, last, signal));
      if (typeof step === "number") return deliver(call, last, step);
      discard(last);
      last = await attempt(call, request, step);
    }
  } catch (error) {
    call.close();
    discard(last);
    throw error;
  }
}

/** @type {(call: Call, last: Attempt) => string | number | null} */
function poll(call, last) {
  try {
    return call.poll();
  } catch (error) {
    throw errorFor(error, last.error);
  }
}

/** @type {(call: Call, last: Attempt, signal?: AbortSignal | null) => Promise<string | number>} */
async function wait(call, last, signal) {
  // A signal of its own, since Node warns when many calls listen to one.
  const own = signal && AbortSignal.any([signal]);
  const close = () => call.close();
  own?.addEventListener("abort", close);
  try {
    for (;;) {
      signal?.throwIfAborted();
      const step = poll(call, last);
      if (step !== null) return step;
      await call.due();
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
    // fetch undoes any compression.
    const wanted = call.onHead(response.status, packHeaders(response.headers, "content-encoding"));
    // No copy can be made of a response whose status is above 599.
    if (!wanted || !response.body || response.status > 599) return { response };
    const body = new Started(response.body);
    await body.read(wanted);
    call.onStart(body.start, body.isWhole);
    return { response, body };
  } catch (/** @type {any} */ error) {
    const kind = failureKind(error);
    if (!kind || init.signal?.aborted) throw error;
    call.onFailure(kind, error.cause.message || error.cause.code);
    return { error };
  }
}

/** @type {(call: Call, last: Attempt, flags: number) => Response} */
function deliver(call, last, flags) {
  const response = /** @type {Response} */ (last.response);
  const watcher = flags & WATCHES_BODY && response.body ? call : null;
  if (!watcher) call.close();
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
