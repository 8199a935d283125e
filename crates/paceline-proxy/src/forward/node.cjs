// Node ignores HTTPS_PROXY, so `paceline run` has it load this file. It sends the connections of
// `fetch`, `http` and `https` through the proxy, for the named hosts alone.
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

/** @typedef {(error: Error | null, socket?: net.Socket) => void} Connected */
/** @typedef {import("node:tls").ConnectionOptions & { socketPath?: string }} Options */
/** @typedef {{ dispatch(request: { origin: string }, handler: unknown): boolean }} Dispatcher */

// Taken now, so that a test's mocks do not catch the requests to the proxy.
const httpRequest = http.request;
const routed = new WeakSet();

const { HTTPS_PROXY, PACELINE_HOSTS } = process.env;
if (HTTPS_PROXY && PACELINE_HOSTS) install(new URL(HTTPS_PROXY), PACELINE_HOSTS.split(","));

/**
 * @param {URL} proxy
 * @param {string[]} patterns
 */
function install(proxy, patterns) {
  /** @type {(host: string, port: number) => boolean} */
  const isNamed = (host, port) =>
    authority(host, port) !== proxy.host &&
    patterns.some((pattern) => {
      const full = /:\d+$/.test(pattern) ? pattern : `${pattern}:${port}`;
      const target = authority(host.toLowerCase(), port);
      return full.startsWith("*") ? target.endsWith(full.slice(1)) : target === full;
    });

  for (const { Agent } of [http, https]) {
    const agent = /** @type {any} */ (Agent.prototype);
    const direct = agent.createConnection;
    /** @type {(options: Options, done?: Connected) => net.Socket | undefined} */
    agent.createConnection = function (options, done) {
      const [host, port] = [options.host ?? "localhost", Number(options.port)];
      if (!done || options.socketPath || options.socket || !isNamed(host, port)) {
        return direct.call(this, options, done);
      }
      tunnel(proxy, host, port, Agent === https.Agent ? options : null, done);
    };
  }

  // A client that reads HTTPS_PROXY itself, as axios does, may open a tunnel for each request.
  // Node's own agent leads to the same proxy, and keeps its connections.
  const httpsRequest = /** @type {(...args: any[]) => http.ClientRequest} */ (https.request);
  https.request = (/** @type {any} */ options, /** @type {any[]} */ ...rest) => {
    const { agent, hostname, host, port } = options ?? {};
    const via = agent?.proxy;
    const isOurs = via && `${via.hostname ?? via.host}:${via.port}` === proxy.host;
    const isWasteful = isOurs && !agent.keepAlive && isNamed(hostname ?? host ?? "", +port || 443);
    return httpsRequest(isWasteful ? { ...options, agent: undefined } : options, ...rest);
  };

  // Node and the undici package each make a global dispatcher as they load, unless there is one.
  // Loading Node's here would take the place of the package's, which is not quite the same.
  const builtIn = globalThis.fetch;
  if (builtIn) {
    globalThis.fetch = function fetch(input, init) {
      void globalThis.Response;
      routeDispatchers(proxy, isNamed);
      return builtIn(input, init);
    };
  }
  const { prototype } = require("node:module");
  const load = prototype.require;
  prototype.require = function (/** @type {string} */ name) {
    const exported = load.call(this, name);
    if (name.endsWith("global")) routeDispatchers(proxy, isNamed);
    return exported;
  };
}

/** @type {(proxy: URL, isNamed: (host: string, port: number) => boolean) => void} */
function routeDispatchers(proxy, isNamed) {
  for (const key of ["undici.globalDispatcher.1", "undici.globalDispatcher.2"]) {
    const direct = Reflect.get(globalThis, Symbol.for(key));
    if (direct?.constructor.name.replace(/^_/, "") !== "Agent" || routed.has(direct)) continue;
    routed.add(direct);
    /** @type {(to: { hostname: string, port: string, protocol: string }, done: Connected) => void} */
    const connect = (to, done) =>
      tunnel(proxy, to.hostname, portOf(to), to.protocol === "https:" ? {} : null, done);
    /** @type {Dispatcher} */
    const tunnelled = new direct.constructor({ connect });
    const dispatch = direct.dispatch.bind(direct);
    /** @type {Dispatcher["dispatch"]} */
    direct.dispatch = (request, handler) => {
      const url = new URL(request.origin);
      const isPaced = isNamed(url.hostname, portOf(url));
      return isPaced ? tunnelled.dispatch(request, handler) : dispatch(request, handler);
    };
  }
}

/** @type {(url: { port: string, protocol: string }) => number} */
function portOf(url) {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

/** @type {(host: string, port: number) => string} */
function authority(host, port) {
  return net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** @type {(proxy: URL, host: string, port: number, secure: Options | null, done: Connected) => void} */
function tunnel(proxy, host, port, secure, done) {
  const request = httpRequest({
    method: "CONNECT",
    path: authority(host, port),
    // Node takes no notice of ALL_PROXY. This user name tells the proxy to do the same.
    headers: { "proxy-authorization": `Basic ${btoa(`paceline-plain:${proxy.password}`)}` },
    createConnection: () => net.connect({ host: proxy.hostname, port: +proxy.port, noDelay: true }),
  });
  request.on("connect", (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      return done(new Error(`Paceline's proxy answered ${response.statusCode}`));
    }
    if (!secure) return done(null, socket);
    const secured = tls.connect({ ...secure, host, socket, ALPNProtocols: ["http/1.1"] });
    secured.once("error", done).once("secureConnect", () => done(null, secured.off("error", done)));
  });
  request.on("error", done).end();
}
