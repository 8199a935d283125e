// Settings are camelCase here, and snake_case in the native code.
import { native } from "./native.js";

/** @type {(name: string) => string} */
const toSnake = (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
/** @type {(text: string) => string} */
const toCamel = (text) => text.replace(/(?<=`\w*)_([a-z])/g, (_, letter) => letter.toUpperCase());

/**
 * The number of the pacer with these settings. Equal ones share a pacer.
 * @type {(settings: import("../index.d.ts").Settings) => number}
 */
export function pacerFor(settings) {
  const entries = Object.entries(settings).sort();
  const json = JSON.stringify(Object.fromEntries(entries.map(([key, it]) => [toSnake(key), it])));
  try {
    return native.pacerFor(json);
  } catch (/** @type {any} */ error) {
    // The column is within our JSON, so it is turned into the name of the setting there.
    const [cause, column] = error.message.split(" at line 1 column ");
    const before = json.slice(0, Number(column ?? 0));
    const name = entries.map(([key]) => key).filter((key) => before.includes(`"${toSnake(key)}"`));
    throw new TypeError([...name.slice(-1), toCamel(cause)].join(": "));
  }
}
