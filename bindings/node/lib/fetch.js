// The built-in `fetch`, over a dispatcher that paces.
const { dispatch } = require("./dispatch.js");
const { PacelineError } = require("./errors.js");
const { pacingFor } = require("./settings.js");

/** @typedef {import("./dispatch.js").Dispatcher} Dispatcher */
/** @typedef {import("./dispatch.js").Pacing} Pacing */
/** @typedef {(inner: Dispatcher, options: any, handler: any) => unknown} Pace */
/** @typedef {import("../index.d.ts").PacedFetch} PacedFetch */

// Taken now, since a program may go on to replace the global with ours.
const builtIn = globalThis.fetch;
const undiciMajor = Number.parseInt(process.versions.undici ?? "0", 10);
const GLOBAL_DISPATCHER = Symbol.for(`undici.globalDispatcher.${undiciMajor >= 8 ? 2 : 1}`);

/** Stands in for the dispatcher that `fetch` would have used. */
class PacedDispatcher {
  /**
   * @param {Pace} pace
   * @param {Dispatcher | undefined} given
   * @param {import("../index.d.ts").CallOptions | undefined} stated
   */
  constructor(pace, given, stated) {
    this.pace = pace;
    this.given = given;
    this.stated = stated;
  }

  /** @returns {Dispatcher} */
  get inner() {
    return this.given ?? Reflect.get(globalThis, GLOBAL_DISPATCHER);
  }

  get isMockActive() {
    return this.inner.isMockActive;
  }

  /** @type {Dispatcher["dispatch"]} */
  dispatch(options, handler) {
    if (this.stated) options.paceline = this.stated;
    return this.pace(this.inner, options, handler);
  }
}

/** @type {(fetch: typeof globalThis.fetch, pace: Pace) => PacedFetch} */
function paced(fetch, pace) {
  return async (input, given) => {
    /** @type {any} */
    const init = given ?? {};
    const inner = init.dispatcher ?? (typeof input === "object" ? dispatcherOf(input) : undefined);
    const hasPriority = init.priority === "high" || init.priority === "low";
    const stated = hasPriority ? { priority: init.priority, ...init.paceline } : init.paceline;
    /** @type {any} */
    const dispatcher = new PacedDispatcher(pace, inner, stated);
    try {
      // A copy would lose what is inherited, such as all of a Request that is given as `init`.
      return await (Object.getPrototypeOf(init) === Object.prototype
        ? fetch(input, Object.assign({}, init, { dispatcher }))
        : fetch(new Request(input, init), { dispatcher }));
    } catch (/** @type {any} */ error) {
      throw error?.cause instanceof PacelineError ? error.cause : error;
    }
  };
}

/** @type {(request: object) => Dispatcher | undefined} */
function dispatcherOf(request) {
  const key = Object.getOwnPropertySymbols(request).find((it) => it.description === "dispatcher");
  return key && Reflect.get(request, key);
}

/** @type {typeof import("../index.d.ts").createFetch} */
function createFetch(settings = {}) {
  if (process.versions.bun || process.versions.deno) {
    throw new Error("Paceline can pace only Node's fetch. Here, use `paceline run`");
  }
  const pacing = pacingFor(settings, false);
  return paced(builtIn, (inner, options, handler) => dispatch(pacing, inner, options, handler));
}

/** @type {PacedFetch | undefined} */
let withDefaults;

/** @type {PacedFetch} */
function fetch(input, init) {
  withDefaults ??= createFetch();
  return withDefaults(input, init);
}

module.exports = { createFetch, fetch, paced };
