// The Fetch standard's redirects. They are followed here so that each request is a call of its
// own. Otherwise a refusal at the end of a redirect would send the first request again.

/** @typedef {import("./request.js").Prepared} Prepared */

export const MAX_REDIRECTS = 20;
const STATUSES = new Set([301, 302, 303, 307, 308]);
const ABOUT_THE_BODY = ["encoding", "language", "length", "location", "type"];
const FOR_ONE_ORIGIN = ["authorization", "cookie", "host", "proxy-authorization"];

/** @type {(response: Response) => boolean} */
export const isRedirect = ({ status, headers }) => STATUSES.has(status) && headers.has("location");

/** @type {(why: string) => TypeError} */
export const failure = (why) => new TypeError("fetch failed", { cause: new Error(why) });

/** @type {(request: Prepared, response: Response) => Prepared} */
export function redirected(request, { status, headers }) {
  // A header's bytes come as Latin-1, and servers write a URL in UTF-8.
  const location = Buffer.from(headers.get("location") ?? "", "latin1").toString();
  const url = URL.canParse(location, request.url) ? new URL(location, request.url) : null;
  if (!url?.protocol.startsWith("http")) throw failure("a redirect leads to no HTTP URL");
  const init = { ...request.init, headers: new Headers(request.init.headers) };
  if (url.origin !== new URL(request.url).origin) {
    for (const name of FOR_ONE_ORIGIN) init.headers.delete(name);
  }
  const next = { ...request, input: url.href, url: url.href, init };
  const method = init.method?.toUpperCase();
  if (status === 303 ? method !== "HEAD" : status < 303 && method === "POST") {
    for (const name of ABOUT_THE_BODY) init.headers.delete(`content-${name}`);
    return { ...next, init: { ...init, method: "GET", body: null }, content: "" };
  }
  if (request.content === null) throw failure("a streamed body cannot follow a redirect");
  return next;
}
