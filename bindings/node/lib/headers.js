// undici's forms of headers, and the text in which they cross to the native code.

/** @typedef {Record<string, string | string[] | undefined>} HeaderObject */
/** @typedef {Buffer[]} RawHeaders Each name, and then its value. */

/** @type {(headers: any) => HeaderObject} */
function asObject(headers) {
  if (!headers?.[Symbol.iterator]) return headers ?? {};
  const flat = Array.isArray(headers) && !Array.isArray(headers[0]) ? headers : [...headers].flat();
  /** @type {HeaderObject} */
  const object = {};
  for (let at = 0; at < flat.length; at += 2) {
    const name = String(flat[at]).toLowerCase();
    const value = Buffer.isBuffer(flat[at + 1]) ? flat[at + 1].toString("latin1") : flat[at + 1];
    object[name] = Object.hasOwn(object, name) ? [object[name], value].flat() : value;
  }
  return object;
}

/** @type {(headers: HeaderObject) => RawHeaders} */
function asRaw(headers) {
  return Object.entries(headers)
    .flatMap(([name, values]) => [values ?? []].flat().flatMap((value) => [name, value]))
    .map((text) => Buffer.from(text, "latin1"));
}

/** @type {(headers: HeaderObject) => string} */
function pack(headers) {
  let text = "";
  for (const name in headers) {
    if (headers[name] !== undefined) text += `${name}\n${headers[name]}\n`;
  }
  return text;
}

/** @type {(raw: RawHeaders) => string} */
function packRaw(raw) {
  let text = "";
  for (const part of raw) text += `${part.toString("latin1")}\n`;
  return text;
}

/**
 * A copy with the packed headers set. One with no value is removed.
 * @type {(headers: HeaderObject, packed: string) => HeaderObject}
 */
function changed(headers, packed) {
  const copy = { ...headers };
  const lines = packed.split("\n");
  for (let at = 0; at + 1 < lines.length; at += 2) {
    for (const name in copy) {
      if (name.toLowerCase() === lines[at]) delete copy[name];
    }
    if (lines[at + 1]) copy[lines[at]] = lines[at + 1];
  }
  return copy;
}

module.exports = { asObject, asRaw, changed, pack, packRaw };
