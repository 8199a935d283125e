// A call's arguments, in a form that can be sent more than once.

/**
 * @typedef {object} Prepared
 * @property {string | Request} input
 * @property {string} url
 * @property {string} redirect What the caller wants done with one.
 * @property {RequestInit & { headers?: Headers }} init
 * @property {string | Uint8Array | null} content The body, or null if it can be sent only once.
 */

const MANUAL = /** @type {const} */ ("manual");

/**
 * The usual case, which needs no `Request`. Making one costs a tenth of a whole call.
 * @type {(input: string | URL | Request, init: RequestInit) => Prepared | null}
 */
export function preparePlain(input, init) {
  const content = init.body ?? "";
  const url = input instanceof Request ? "" : String(input);
  if (typeof content !== "string" || !/^https?:\/\//.test(url) || !URL.canParse(url)) return null;
  const headers = init.headers === undefined ? undefined : new Headers(init.headers);
  const own = { ...init, headers, redirect: MANUAL };
  return { input: url, url, redirect: init.redirect ?? "follow", init: own, content };
}

/** @type {(input: string | URL | Request, init: RequestInit) => Promise<Prepared>} */
export async function prepare(input, init) {
  const request = new Request(input, init);
  const { url, method, headers, signal, redirect } = request;
  const own = { ...init, method, headers, signal, redirect: MANUAL };
  if (Symbol.asyncIterator in Object(init.body)) {
    return { input: request, url, redirect, init: { ...own, body: undefined }, content: null };
  }
  const body = request.body && new Uint8Array(await request.arrayBuffer());
  return { input: request, url, redirect, init: { ...own, body }, content: body ?? "" };
}
