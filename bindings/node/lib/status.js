// What a program can see of its pacing.
const { native } = require("./native.js");

/** @type {typeof import("../index.d.ts").status} */
function status() {
  /** @type {any[]} */
  const quotas = JSON.parse(native.status());
  return quotas.map(({ in_flight, ...rest }) => ({ ...rest, inFlight: in_flight }));
}

/** @type {(response: { headers: any }) => number} */
function waited({ headers }) {
  return Number(headers.get?.("paceline-waited") ?? headers["paceline-waited"] ?? 0);
}

module.exports = { status, waited };
