// The handler of one attempt. It holds the response until that is delivered or dropped.
const { failureKind } = require("./errors.js");
const { asObject, asRaw, changed, packRaw } = require("./headers.js");
const { native } = require("./native.js");

/** @typedef {import("./handlers.js").Handler} Handler */

// While nobody takes a response, no more than this is read of it.
const MAX_HELD = 1 << 20;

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
  // How much of the body the native code has yet to be shown.
  wanted = 0;
  /** @type {Buffer[] | null} */
  trailers = null;
  resume = () => {};
  isDropped = false;
  /** @type {Handler | null} */
  caller = null;
  isWatched = false;
  isCallerReady = true;

  /**
   * @param {import("./native.js").Call} call
   * @param {{ advance(): void, fail(error: Error): void }} exchange
   */
  constructor(call, exchange) {
    this.call = call;
    this.exchange = exchange;
  }

  /** @param {(reason?: Error) => void} abort */
  onConnect(abort) {
    this.abort = abort;
    if (this.isDropped) abort();
  }

  /** @type {Handler["onHeaders"]} */
  onHeaders(status, headers, resume, text) {
    if (status < 200 || this.isDropped) return true;
    this.status = status;
    this.statusText = text;
    this.headers = headers;
    this.resume = resume;
    this.wanted = native.onHead(this.call, status, packRaw(headers));
    if (!this.wanted) this.exchange.advance();
    return this.isCallerReady;
  }

  /** @param {Buffer} piece */
  onData(piece) {
    if (this.caller) {
      if (this.isWatched) native.onData(this.call, piece);
      return this.caller.onData(piece);
    }
    if (this.isDropped) return true;
    this.pieces.push(piece);
    this.size += piece.length;
    if (this.wanted && this.size >= this.wanted) this.reportStart(false);
    return this.caller ? this.isCallerReady : this.size < MAX_HELD;
  }

  /** @param {Buffer[] | null} trailers */
  onComplete(trailers) {
    this.trailers = trailers ?? [];
    if (this.caller) this.finish();
    else if (this.wanted && !this.isDropped) this.reportStart(true);
  }

  /** @param {any} error */
  onError(error) {
    if (this.isDropped || this.error) return;
    this.error = error;
    if (this.caller) return this.finish();
    // The response has been reported, and its caller will see it break off.
    if (this.status && !this.wanted) return;
    const kind = failureKind(error);
    if (!kind) return this.exchange.fail(error);
    native.onFailure(this.call, kind, error.message || error.code);
    this.exchange.advance();
  }

  /** @param {boolean} isWhole */
  reportStart(isWhole) {
    this.wanted = 0;
    const start = this.pieces.length === 1 ? this.pieces[0] : Buffer.concat(this.pieces);
    native.onStart(this.call, start, isWhole);
    this.exchange.advance();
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
    this.isCallerReady = isReady !== false;
    if (this.trailers || this.error) this.finish();
    else if (this.size >= MAX_HELD && this.isCallerReady) queueMicrotask(this.resume);
  }

  finish() {
    if (this.isWatched) native.end(this.call);
    if (this.error) this.caller?.onError(this.error);
    else this.caller?.onComplete(this.trailers ?? []);
  }

  drop() {
    this.isDropped = true;
    if (!this.trailers && !this.error) this.abort?.();
  }
}

module.exports = { Attempt };
