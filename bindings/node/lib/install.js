// Paces `fetch` and undici throughout the program.
const { subscribe, unsubscribe } = require("node:diagnostics_channel");
const { dispatch } = require("./dispatch.js");
const { paced } = require("./fetch.js");
const { native } = require("./native.js");
const { pacingFor } = require("./settings.js");

/** @typedef {import("./dispatch.js").Dispatcher} Dispatcher */

const GLOBAL_DISPATCHERS = [1, 2].map((it) => Symbol.for(`undici.globalDispatcher.${it}`));
const NEW_REQUEST = "undici:request:create";

/** @type {{ pacing: import("./dispatch.js").Pacing, hosts: string[] | null, undo(): void } | null} */
let current = null;
const patched = new WeakSet();

/** @type {import("./fetch.js").Pace} */
function pace(inner, options, handler) {
  const isNamed = !current?.hosts || native.covers(current.hosts, String(options.origin));
  if (!current || !isNamed || !options.origin) return inner.dispatch(options, handler);
  return dispatch(current.pacing, inner, options, handler);
}

/** Each stays patched, and passes requests on while nothing is installed. */
function patchGlobalDispatchers() {
  for (const key of GLOBAL_DISPATCHERS) {
    /** @type {Dispatcher | undefined} */
    const dispatcher = Reflect.get(globalThis, key);
    if (!dispatcher || patched.has(dispatcher)) continue;
    const inner = { dispatch: dispatcher.dispatch.bind(dispatcher) };
    dispatcher.dispatch = (options, handler) => pace(inner, options, handler);
    patched.add(dispatcher);
  }
}

/** @type {typeof import("../index.d.ts").install} */
function install({ hosts, ...settings } = {}) {
  const pacing = pacingFor(settings, true);
  const names = hosts === undefined ? null : [hosts].flat();
  try {
    native.covers(names ?? [], "");
  } catch (/** @type {any} */ error) {
    throw new TypeError(`hosts: ${error.message}`);
  }
  uninstall();

  // The first use of Response makes the global dispatcher.
  void globalThis.Response;
  patchGlobalDispatchers();
  // Nothing tells when a program sets another, so that is seen at its first request.
  subscribe(NEW_REQUEST, patchGlobalDispatchers);
  // A dispatcher that is given to `fetch` is not the global one.
  const original = globalThis.fetch;
  const replacement = paced(original, pace);
  globalThis.fetch = replacement;

  const undo = () => {
    unsubscribe(NEW_REQUEST, patchGlobalDispatchers);
    if (globalThis.fetch === replacement) globalThis.fetch = original;
  };
  current = { pacing, hosts: names, undo };
  return uninstall;
}

function uninstall() {
  current?.undo();
  current = null;
}

/** @type {typeof import("../index.d.ts").interceptor} */
function interceptor(settings = {}) {
  const pacing = pacingFor(settings, false);
  /** @type {(next: any) => any} */
  const intercept = (next) => {
    const inner = { dispatch: next };
    /** @type {Dispatcher["dispatch"]} */
    const own = (options, handler) => dispatch(pacing, inner, options, handler);
    return own;
  };
  return intercept;
}

module.exports = { install, interceptor, uninstall };
