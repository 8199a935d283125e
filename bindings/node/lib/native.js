// The Rust code, which makes every decision. src/lib.rs describes these calls.
import { createRequire } from "node:module";

/** @typedef {number} Call */

/**
 * @type {{
 *   pacerFor(settings: string): number,
 *   begin(call: Call, pacer: number, method: string, url: string, headers: string, body: string | Uint8Array | null): void,
 *   poll(call: Call): string | number | null,
 *   due(call: Call): Promise<void>,
 *   onHead(call: Call, status: number, headers: string): number,
 *   onStart(call: Call, start: Uint8Array, isWhole: boolean): void,
 *   onFailure(call: Call, kind: string, cause: string): void,
 *   onData(call: Call, piece: Uint8Array): void,
 *   end(call: Call): void,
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

/** @type {(headers: Headers | undefined, packed: string) => Headers} */
export function withHeaders(headers, packed) {
  const [all, lines] = [new Headers(headers), packed.split("\n")];
  for (let at = 0; at + 1 < lines.length; at += 2) all.set(lines[at], lines[at + 1]);
  return all;
}
