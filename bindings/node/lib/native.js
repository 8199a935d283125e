// The Rust code, which makes every decision. src/lib.rs describes these calls.
import { createRequire } from "node:module";

/**
 * @typedef {object} Call
 * @property {() => string | number | null} poll
 * @property {() => Promise<void>} due
 * @property {(status: number, headers: string) => number} onHead
 * @property {(start: Uint8Array, isWhole: boolean) => void} onStart
 * @property {(kind: string, cause: string) => void} onFailure
 * @property {(piece: Uint8Array) => void} onData
 * @property {() => void} close
 */

/**
 * @type {{
 *   Call: new (settings: string, method: string, url: string, headers: string, body: string | Uint8Array | null) => Call,
 *   check(settings: string): void,
 *   close(): void,
 * }}
 */
export const native = createRequire(import.meta.url)("../native/addon.node");

export const IS_FINAL = 1;
export const WATCHES_BODY = 2;

process.on("exit", () => native.close());

/** @type {(headers: Headers, skipped?: string) => string} */
export function packHeaders(headers, skipped) {
  let text = "";
  for (const [name, value] of headers) {
    if (name !== skipped) text += `${name}\n${value}\n`;
  }
  return text;
}

/** @type {(headers: Headers, packed: string) => Headers} */
export function withHeaders(headers, packed) {
  const [all, lines] = [new Headers(headers), packed.split("\n")];
  for (let at = 0; at + 1 < lines.length; at += 2) all.set(lines[at], lines[at + 1]);
  return all;
}
