// Responses whose bodies Paceline has begun to read, or goes on watching.

import { native } from "./native.js";

/** @typedef {import("./native.js").Call} Call */

// A stream that is dropped unread must still give up its place.
const dropped = new FinalizationRegistry(native.end);

/** What has been read of a body, and how to read the rest. */
export class Started {
  /** @type {Uint8Array} */
  start = new Uint8Array();
  isWhole = false;

  /** @param {ReadableStream<Uint8Array>} body */
  constructor(body) {
    this.reader = body.getReader();
  }

  /** @param {number} wanted */
  async read(wanted) {
    while (this.start.length < wanted && !this.isWhole) {
      const { done, value } = await this.reader.read();
      if (done) this.isWhole = true;
      else this.start = this.start.length ? Buffer.concat([this.start, value]) : value;
    }
  }

  /**
   * The whole body again. `watcher` is shown each piece, and ended with it.
   * @param {Call | null} watcher
   * @returns {ReadableStream<Uint8Array>}
   */
  resumed(watcher) {
    const { start, reader } = this;
    const end = () => watcher && native.end(watcher);
    reader.closed.catch(end);
    const stream = new ReadableStream({
      type: "bytes",
      start(controller) {
        // A byte stream takes over the buffer that it is given, and that may be a shared one.
        if (start.length) controller.enqueue(new Uint8Array(start));
      },
      async pull(controller) {
        const { done, value } = await reader.read();
        if (done) {
          end();
          controller.close();
          controller.byobRequest?.respond(0);
        } else {
          if (watcher) native.onData(watcher, value);
          controller.enqueue(value);
        }
      },
      cancel(reason) {
        end();
        return reader.cancel(reason);
      },
    });
    if (watcher) dropped.register(stream, watcher);
    return stream;
  }
}

/**
 * The response with another body. The constructor cannot set its URL, so that is added after.
 * @type {(response: Response, body: Uint8Array | ReadableStream | null) => Response}
 */
export function withBody(response, body) {
  return withOrigin(new Response(/** @type {ReadableStream | null} */ (body), response), response);
}

/** @type {(copy: Response, original: Response) => Response} */
function withOrigin(copy, original) {
  return Object.defineProperties(copy, {
    url: { value: original.url },
    redirected: { value: original.redirected, configurable: true },
    type: { value: original.type },
    clone: { value: () => withOrigin(Response.prototype.clone.call(copy), copy) },
  });
}

const BYTES = Symbol("bytes");
const COPY = Symbol("copy");
const decoder = new TextDecoder();

/** @typedef {Response & { [BYTES]: Uint8Array | null, [COPY]?: Response }} Buffered */

/**
 * The same response, with its body given back. A copy would cost a third of a whole call, so one
 * is made only if the body is wanted as something other than text or JSON.
 * @type {(response: Response, bytes: Uint8Array) => Response}
 */
export function withBytes(response, bytes) {
  const own = Object.setPrototypeOf(response, buffered);
  own[BYTES] = bytes;
  return own;
}

/** @type {(response: Buffered) => Response} */
function copyOf(response) {
  if (!response[COPY]) {
    response[COPY] = withBody(response, response[BYTES] ?? new Uint8Array());
    // The body has been used, so the copy's must be too.
    if (!response[BYTES]) response[COPY].arrayBuffer();
    response[BYTES] = null;
  }
  return response[COPY];
}

/** @type {(response: Buffered) => string | Promise<string>} */
function takeText(response) {
  const bytes = response[BYTES];
  if (!bytes) return copyOf(response).text();
  response[BYTES] = null;
  return decoder.decode(bytes);
}

/** @type {ThisType<Buffered> & Record<string, unknown>} */
const buffered = {
  __proto__: Response.prototype,
  get body() {
    return copyOf(this).body;
  },
  get bodyUsed() {
    return this[COPY]?.bodyUsed ?? !this[BYTES];
  },
  async text() {
    return takeText(this);
  },
  async json() {
    return JSON.parse(await takeText(this));
  },
};
for (const name of ["arrayBuffer", "blob", "bytes", "clone", "formData"]) {
  if (!(name in Response.prototype)) continue;
  /** @this {Buffered} */
  buffered[name] = function () {
    return Reflect.get(copyOf(this), name).call(copyOf(this));
  };
}
