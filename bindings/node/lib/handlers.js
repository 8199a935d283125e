// undici 7 has a second form of handler, which is the only one from undici 8. This package is
// written in the first, and these turn each into the other.
const { asObject, asRaw } = require("./headers.js");

/**
 * @typedef {object} Handler
 * @property {(abort: (reason?: Error) => void) => void} onConnect
 * @property {(status: number, headers: Buffer[], resume: () => void, text: string) => boolean | undefined} onHeaders
 * @property {(piece: Buffer) => boolean | undefined} onData Returns false to pause until `resume`.
 * @property {(trailers: Buffer[]) => void} onComplete
 * @property {(error: Error) => void} onError
 */

/** @type {(handler: any) => Handler} */
function fromSecondForm(handler) {
  let resume = () => {};
  /** @type {(reason?: Error) => void} */
  let abort = () => {};
  const controller = {
    aborted: false,
    paused: false,
    reason: /** @type {Error | undefined} */ (undefined),
    rawHeaders: /** @type {Buffer[]} */ ([]),
    abort(/** @type {Error} */ reason) {
      Object.assign(controller, { aborted: true, reason });
      abort(reason);
    },
    pause() {
      controller.paused = true;
    },
    resume() {
      if (!controller.paused) return;
      controller.paused = false;
      resume();
    },
  };
  return {
    onConnect(given) {
      abort = given;
      handler.onRequestStart(controller, null);
    },
    onHeaders(status, headers, given, text) {
      resume = given;
      controller.rawHeaders = headers;
      handler.onResponseStart?.(controller, status, asObject(headers), text);
      return !controller.paused;
    },
    onData(piece) {
      handler.onResponseData?.(controller, piece);
      return !controller.paused;
    },
    onComplete: (trailers) => handler.onResponseEnd?.(controller, asObject(trailers)),
    onError: (error) => handler.onResponseError?.(controller, error),
  };
}

/** @type {(handler: Handler) => Record<string, (controller: any, ...rest: any[]) => void>} */
function toSecondForm(handler) {
  return {
    onRequestStart: (controller) => handler.onConnect((reason) => controller.abort(reason)),
    onResponseStart(controller, status, headers, text) {
      const resume = () => controller.resume();
      if (handler.onHeaders(status, asRaw(headers), resume, text) === false) controller.pause();
    },
    onResponseData(controller, piece) {
      if (handler.onData(piece) === false) controller.pause();
    },
    onResponseEnd: (_, trailers) => handler.onComplete(asRaw(trailers ?? {})),
    onResponseError: (_, error) => handler.onError(error),
  };
}

module.exports = { fromSecondForm, toSecondForm };
