// The Rust code, which makes every decision. src/lib.rs describes these calls.

/** @typedef {number} Call */

function load() {
  try {
    // By name and at run time, so that a bundle finds it too if the package is installed.
    return require("node:module").createRequire(__filename)("paceline/addon");
  } catch (/** @type {any} */ cause) {
    if (cause.code === "ERR_DLOPEN_FAILED") throw cause;
    throw new Error(
      'Paceline has native code, which cannot be bundled. Mark it as external: --external:paceline for esbuild, externals: { paceline: "commonjs paceline" } for webpack, external: ["paceline"] for Rollup or Vite, serverExternalPackages: ["paceline"] for Next.js',
      { cause },
    );
  }
}

/**
 * @type {{
 *   pacerFor(settings: string): number,
 *   timeoutOf(pacer: number): number | null,
 *   covers(hosts: string[], url: string): boolean,
 *   begin(call: Call, pacer: number, isUnchanged: boolean, method: string, url: string, headers: string, body: string | Uint8Array | null): Call | null,
 *   poll(call: Call): string | number | null,
 *   due(call: Call): Promise<void>,
 *   longWait(call: Call): string | null,
 *   responseHeaders(call: Call): string,
 *   onHead(call: Call, status: number, headers: string): number,
 *   onStart(call: Call, start: Uint8Array, isWhole: boolean): void,
 *   onFailure(call: Call, kind: string, cause: string): void,
 *   onData(call: Call, piece: Uint8Array): void,
 *   abandon(call: Call): number | null,
 *   end(call: Call): void,
 *   status(): string,
 *   close(): void,
 * }}
 */
const native = load();

process.on("exit", () => native.close());

module.exports = { native, HAS_HEADERS: 1, WATCHES_BODY: 2 };
