// Paces `fetch` and undici throughout the program.
const { subscribe, unsubscribe } = require("node:diagnostics_channel");
const Module = require("node:module");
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
  const isNamed = () => !current?.hosts || native.covers(current.hosts, String(options.origin));
  if (!current || !options?.origin || !isNamed()) return inner.dispatch(options, handler);
  return dispatch(current.pacing, inner, options, handler);
}

/**
 * Every dispatcher of an undici package inherits from this class. It stays patched, and passes
 * requests on while nothing is installed.
 * @param {any} exported
 */
function patchIfBase(exported) {
  if (typeof exported !== "function" || exported.name !== "DispatcherBase") return;
  if (patched.has(exported)) return;
  patched.add(exported);
  const original = exported.prototype.dispatch;
  /** @type {(this: object, options: any, handler: any) => unknown} */
  exported.prototype.dispatch = function (options, handler) {
    // A pool knows its own origin, so its requests need not name one.
    const key = options?.origin || Object.getOwnPropertySymbols(this).find(isUrlKey);
    const whole =
      typeof key === "symbol" ? { ...options, origin: Reflect.get(this, key) } : options;
    return pace({ dispatch: original.bind(this) }, whole, handler);
  };
}

/** @type {(key: symbol) => boolean} */
const isUrlKey = (key) => key.description === "url";

/** Patches each copy of undici that has been loaded, or is loaded later. */
function watchModules() {
  if (patched.has(Module)) return;
  patched.add(Module);
  for (const module of Object.values(Reflect.get(Module, "_cache"))) patchIfBase(module.exports);
  const load = Module.prototype.require;
  /** @type {any} */ (Module.prototype).require = function (/** @type {string} */ name) {
    const exported = load.call(this, name);
    if (name.includes("dispatcher-base")) patchIfBase(exported);
    // The package uses Node's own dispatcher, if that was made first.
    if (name.endsWith("global")) patchGlobalDispatchers();
    return exported;
  };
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

  watchModules();
  patchGlobalDispatchers();
  // A copy of undici inside a bundle is seen only at its first request.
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
