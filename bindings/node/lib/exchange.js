// One request, and the attempts that the Rust code asks for.
const { channel } = require("node:diagnostics_channel");
const { STATUS_CODES } = require("node:http");
const { Attempt } = require("./attempt.js");
const { errorFor } = require("./errors.js");
const { asRaw, changed } = require("./headers.js");
const { HAS_HEADERS, native, WATCHES_BODY } = require("./native.js");

/** @typedef {import("./handlers.js").Handler} Handler */
/** @typedef {import("./native.js").Call} Call */
/** @typedef {import("./dispatch.js").Options} Options */
/** @typedef {import("./dispatch.js").Pacing} Pacing */
/** @typedef {{ url: string, headers: string, body: string | Uint8Array | null }} Description */

const waits = channel("paceline:wait");

/**
 * The exchanges whose callers gave up while they were in flight.
 * @type {Map<Call, Exchange>}
 */
const abandoned = new Map();
let lastCall = 0;

class Exchange {
  call = ++lastCall;
  /** @type {InstanceType<typeof Attempt> | null} */
  attempt = null;
  /**
   * Null once it has given up.
   * @type {Handler | null}
   */
  caller;
  /**
   * The exchange of the retry that has taken this one over. It goes on if this one fails.
   * @type {Exchange | null}
   */
  retry = null;
  /**
   * The abandoned exchange that this one waits for.
   * @type {Exchange | undefined}
   */
  earlier;
  /**
   * The flags of a delivery that was due while it had no caller.
   * @type {number | null}
   */
  dueDelivery = null;
  /** @type {NodeJS.Timeout | undefined} */
  expiry;
  hasEnded = false;

  /**
   * @param {Pacing} pacing
   * @param {(options: Options, handler: Handler) => unknown} send
   * @param {Options} options
   * @param {Handler} caller
   */
  constructor(pacing, send, options, caller) {
    this.pacing = pacing;
    this.send = send;
    this.options = options;
    this.caller = caller;
    caller.onConnect((reason) => this.abort(reason ?? new Error("The request was aborted")));
  }

  /** @param {Description} request */
  begin({ url, headers, body }) {
    if (!this.caller) return;
    try {
      const { pacer, isUnchanged } = this.pacing;
      const method = this.options.method;
      const repeats = native.begin(this.call, pacer, isUnchanged, method, url, headers, body);
      this.earlier = repeats ? abandoned.get(repeats) : undefined;
    } catch (/** @type {any} */ error) {
      return this.fail(errorFor("Invalid", error.message));
    }
    if (this.earlier) this.earlier.takeOver(this);
    else this.advance();
  }

  /** Does what the Rust code says next. */
  advance() {
    if (this.hasEnded) return;
    let step;
    try {
      step = native.poll(this.call);
    } catch (/** @type {any} */ error) {
      return this.onFailure(JSON.parse(error.message));
    }
    if (typeof step === "number") return this.deliver(step);
    // Its response is not wanted, and its connection may be.
    this.attempt?.drop();
    if (step === null) return this.wait();
    const { options } = this;
    this.attempt = new Attempt(this.call, this);
    try {
      this.send(
        step ? { ...options, headers: changed(options.headers, step) } : options,
        this.attempt,
      );
    } catch (error) {
      this.attempt.onError(error);
    }
  }

  wait() {
    const notice = native.longWait(this.call);
    if (notice) waits.publish(JSON.parse(notice));
    native.due(this.call).then(() => this.advance());
  }

  /** @param {number} flags */
  deliver(flags) {
    if (!this.caller) {
      this.dueDelivery = flags;
      return;
    }
    this.retry?.end();
    const added = flags & HAS_HEADERS ? native.responseHeaders(this.call) : "";
    this.attempt?.deliver(this.caller, added, Boolean(flags & WATCHES_BODY));
  }

  /** @param {{ kind: string, message: string, wait: number | null, response?: any }} failure */
  onFailure({ kind, message, wait, response }) {
    const cause = this.attempt?.error;
    if (this.retry || !this.caller || !response) {
      const isOwn = this.pacing.isUnchanged && cause;
      return this.fail(isOwn ? cause : errorFor(kind, message, wait, cause));
    }
    const { caller } = this;
    this.end();
    const { status, headers, body } = response;
    caller.onHeaders(status, asRaw(changed({}, headers)), () => {}, STATUS_CODES[status] ?? "");
    caller.onData(Buffer.from(body));
    caller.onComplete([]);
  }

  /** @param {Error} error */
  fail(error) {
    const { caller, retry } = this;
    this.end();
    if (!retry) return caller?.onError(error);
    retry.earlier = undefined;
    retry.advance();
  }

  /** @type {(reason: Error) => void} */
  abort(reason) {
    const { attempt, caller, earlier } = this;
    if (earlier) {
      this.end();
      return earlier.abort(reason);
    }
    if (!caller) return;
    if (attempt?.caller) return attempt.abort?.(reason);
    this.caller = null;
    this.retry = null;
    const isInFlight = attempt?.abort && !attempt.isDropped;
    const seconds = isInFlight ? native.abandon(this.call) : null;
    if (seconds) {
      abandoned.set(this.call, this);
      this.expiry = setTimeout(() => this.end(), seconds * 1000).unref();
    } else {
      this.end();
    }
    caller.onError(reason);
  }

  /** @param {Exchange} retry */
  takeOver(retry) {
    abandoned.delete(this.call);
    clearTimeout(this.expiry);
    this.retry = retry;
    this.caller = retry.caller;
    if (this.dueDelivery !== null) this.deliver(this.dueDelivery);
  }

  end() {
    this.hasEnded = true;
    this.caller = null;
    abandoned.delete(this.call);
    clearTimeout(this.expiry);
    native.end(this.call);
    this.attempt?.drop();
  }
}

module.exports = { Exchange };
