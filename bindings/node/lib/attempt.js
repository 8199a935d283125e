// The handler of one attempt. It holds the response until that is delivered or dropped.
// Not the global, which a test's fake timers would stop.
const { setImmediate } = require("node:timers");
const { failureKind } = require("./errors.js");
const { asObject, asRaw, changed, packRaw } = require("./headers.js");
const { native } = require("./native.js");

/** @typedef {import("./handlers.js").Handler} Handler */

// While nobody takes a response, no more than this is read of it.
const MAX_HELD = 1 << 20;

/** @type {Attempt[]} */
let due = [];
let unreported = 0;

function reportAll() {
  const attempts = due;
  due = [];
  for (const attempt of attempts) {
    try {
      attempt.report();
    } catch (/** @type {any} */ error) {
      attempt.exchange.fail(error);
    }
  }
}

/** @implements {Handler} */
class Attempt {
  /** @type {((reason?: Error) => void) | null} */
  abort = null;
  /** @type {any} */
  error = null;
  status = 0;
  statusText = "";
  /** @type {Buffer[]} */
  headers = [];
  /** @type {Buffer[]} */
  pieces = [];
  size = 0;
  /**
   * How much of the body the native code wants, once it has seen the head.
   * @type {number | null}
   */
  wanted = null;
  isDue = false;
  isReported = false;
  /** @type {Buffer[] | null} */
  trailers = null;
  resume = () => {};
  isDropped = false;
  /** @type {Handler | null} */
  caller = null;
  isWatched = false;

  /**
   * @param {import("./native.js").Call} call
   * @param {{ advance(): void, fail(error: Error): void }} exchange
   */
  constructor(call, exchange) {
    this.call = call;
    this.exchange = exchange;
    unreported++;
  }

  /** @param {(reason?: Error) => void} abort */
  onConnect(abort) {
    this.abort = abort;
    if (this.isDropped) abort();
  }

  /** @type {Handler["onHeaders"]} */
  onHeaders(status, headers, resume, text) {
    if (status < 200) return true;
    this.status = status;
    this.statusText = text;
    this.headers = headers;
    this.resume = resume;
    this.reportSoon();
    return true;
  }

  /** @param {Buffer} piece */
  onData(piece) {
    if (this.caller) {
      if (this.isWatched) native.onData(this.call, piece);
      return this.caller.onData(piece);
    }
    this.pieces.push(piece);
    this.size += piece.length;
    this.reportSoon();
    return this.size < MAX_HELD;
  }

  /** @param {Buffer[] | null} trailers */
  onComplete(trailers) {
    this.trailers = trailers ?? [];
    if (this.caller) this.finish();
    else this.reportSoon();
  }

  /** @param {any} error */
  onError(error) {
    if (this.error) return;
    this.error = error;
    if (this.caller) this.finish();
    else this.reportSoon();
  }

  /**
   * The answers of one turn of the event loop are reported together. Taken one at a time, the
   * native code and undici push each other out of the processor's cache.
   */
  reportSoon() {
    if (this.isDue || this.isReported) return;
    this.isDue = true;
    if (due.push(this) > 1) return;
    if (unreported > 1) setImmediate(reportAll);
    else Promise.resolve().then(reportAll);
  }

  /** Shows the native code what has come, and goes on if that is all that it wants. */
  report() {
    this.isDue = false;
    if (this.isReported) return;
    const { call, error, pieces, trailers } = this;
    if (this.status) this.wanted ??= native.onHead(call, this.status, packRaw(this.headers));
    if (this.wanted !== null && (trailers || this.size >= this.wanted)) {
      const start = pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
      if (this.wanted) native.onStart(call, start, Boolean(trailers));
    } else if (error) {
      const kind = failureKind(error);
      if (!kind) return this.exchange.fail(error);
      native.onFailure(call, kind, error.message || error.code);
    } else {
      return;
    }
    this.endReport();
    this.exchange.advance();
  }

  endReport() {
    if (!this.isReported) unreported--;
    this.isReported = true;
  }

  /**
   * Gives the caller what has come, with the packed headers added, and the rest as it comes.
   * @type {(caller: Handler, added: string, isWatched: boolean) => void}
   */
  deliver(caller, added, isWatched) {
    this.caller = caller;
    this.isWatched = isWatched;
    if (!isWatched) native.end(this.call);
    const headers = added ? asRaw(changed(asObject(this.headers), added)) : this.headers;
    let isReady = caller.onHeaders(this.status, headers, this.resume, this.statusText);
    for (const piece of this.pieces) isReady = caller.onData(piece);
    this.pieces = [];
    if (this.trailers || this.error) this.finish();
    else if (this.size >= MAX_HELD && isReady !== false) this.resume();
  }

  finish() {
    if (this.isWatched) native.end(this.call);
    if (this.error) this.caller?.onError(this.error);
    else this.caller?.onComplete(this.trailers ?? []);
  }

  drop() {
    this.isDropped = true;
    this.endReport();
    if (!this.trailers && !this.error) this.abort?.();
  }
}

module.exports = { Attempt };
