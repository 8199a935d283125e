// A call's arguments, in a form that can be sent more than once.

/**
 * @typedef {object} Prepared
 * @property {string | Request} input
 * @property {string} url
 * @property {RequestInit & { method: string, headers: Headers }} init
 * @property {string | Uint8Array | null} content The body, or null if it can be sent only once.
 */

/**
 * The usual case, which needs no `Request`. Making one costs a tenth of a whole call.
 * @type {(input: string | URL | Request, init: RequestInit) => Prepared | null}
 */
export function preparePlain(input, init) {
  const content = init.body ?? "";
  const url = input instanceof Request ? "" : String(input);
  if (typeof content !== "string" || !/^https?:\/\//.test(url) || !URL.canParse(url)) return null;
  const own = { ...init, method: init.method ?? "GET", headers: new Headers(init.headers) };
  return { input: url, url, init: own, content };
}

/** @type {(input: string | URL | Request, init: RequestInit) => Promise<Prepared>} */
export async function prepare(input, init) {
  const request = new Request(input, init);
  const { url, method, headers, signal } = request;
  const own = { ...init, method, headers, signal };
  if (Symbol.asyncIterator in Object(init.body)) {
    return { input: request, url, init: { ...own, body: undefined }, content: null };
  }
  const body = request.body && new Uint8Array(await request.arrayBuffer());
  return { input: request, url, init: { ...own, body }, content: body ?? "" };
}
