// Settings are camelCase here, and snake_case in the native code.
const { native } = require("./native.js");

/** @type {(name: string) => string} */
const toSnake = (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
/** @type {(name: string) => string} */
const toCamel = (name) => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());

/**
 * Equal settings share a pacer.
 * @type {(settings: import("../index.d.ts").Settings, isUnchanged: boolean) => import("./dispatch.js").Pacing}
 */
function pacingFor(settings, isUnchanged) {
  const entries = Object.entries(settings).sort();
  const json = JSON.stringify(Object.fromEntries(entries.map(([key, it]) => [toSnake(key), it])));
  try {
    const pacer = native.pacerFor(json);
    return { pacer, timeout: native.timeoutOf(pacer), isUnchanged };
  } catch (/** @type {any} */ error) {
    const [key, cause] = JSON.parse(error.message);
    const named = cause.replace(/`\w+`/g, toCamel);
    throw new TypeError(key ? `${toCamel(key)}: ${named}` : named);
  }
}

module.exports = { pacingFor };
