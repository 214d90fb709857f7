// JSON in which no integer is rounded. Node 20 gives a reviver no access to a number's text, and a replacer no way to
// write one, so a large integer passes through the built-in functions as a string that starts with a random marker.
import { randomUUID } from "node:crypto";
import { JobgateError } from "./errors.js";

const MARKER = randomUUID();
const MARKED = new RegExp(`"${MARKER}(-?\\d+)"`, "g");
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;
/** `JSON.stringify` escapes a surrogate only if it stands alone. */
const ESCAPE = /\\(?:(ud[89a-f]..)|.)/g;

/** An integer that a number cannot hold exactly becomes a bigint. */
export function parse(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  let inString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    return !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARKER}${token}"` : token;
  });
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARKER) ? BigInt(value.slice(MARKER.length)) : value,
  );
}

/** Writes a bigint as an integer, and refuses what `JSON.stringify` would lose without a word. */
export function stringify(data: unknown, whyRefused?: (original: unknown) => string | undefined): string {
  const text = JSON.stringify(data ?? null, function (this: Record<string, unknown>, field, value) {
    const original = this[field]; // as it was before any toJSON
    if (typeof original === "bigint") return `${MARKER}${original}`;
    if (Object.is(original, -0)) return `${MARKER}-0`;
    const judged = ArrayBuffer.isView(original) ? original : value;
    const fault = whyNotJson(original instanceof Date ? original.getTime() : judged) ?? whyRefused?.(original);
    if (fault) throw new JobgateError("invalid_value", `${field ? `The field "${field}"` : "The value"} ${fault}.`);
    return value;
  });
  return text.replace(MARKED, "$1");
}

/** The value as its reader will get it. Later changes to the original do not reach the copy. */
export function copy(data: unknown): unknown {
  return parse(stringify(data));
}

/** A copy for a handler, which must get what was sent. The one change is that a `Date` becomes a string. */
export function exactCopy(data: unknown): unknown {
  return parse(stringify(data, whyChanged));
}

/** A copy for people to read, in which half of a surrogate pair, as a cut emoji leaves, is replaced. */
export function readableCopy(data: unknown): unknown {
  return parse(stringify(data).replace(ESCAPE, (whole, half) => (half ? "\ufffd" : whole)));
}

function whyChanged(value: unknown): string | undefined {
  if (typeof value !== "object" || value === null || value instanceof Date) return undefined;
  if (Array.isArray(value)) {
    if (value.includes(undefined)) return "holds undefined or a gap, which JSON would turn into null";
    return Object.keys(value).length > value.length ? "is an array with properties, which JSON would lose" : undefined;
  }
  const prototype = Object.getPrototypeOf(value);
  // Not a comparison with Object.prototype, since a test runner's sandbox has its own.
  if (prototype && (Object.getPrototypeOf(prototype) || !Object.hasOwn(prototype, "isPrototypeOf"))) {
    return `is of the class ${prototype.constructor?.name}, which would not arrive as one; use a plain object or a string`;
  }
  if ("toJSON" in value && typeof value.toJSON === "function") return "has a toJSON method; send what that returns";
  return Object.getOwnPropertySymbols({ ...value }).length > 0
    ? "has a symbol as a key, which JSON would lose"
    : undefined;
}

function whyNotJson(value: unknown): string | undefined {
  if (typeof value === "number") {
    if (!Number.isFinite(value)) return `is ${value}, which JSON cannot hold`;
    // From 1e21 a number is written with an exponent, so no reader takes it for an exact integer.
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21) {
      return "is an integer too large for a number to hold exactly; use a bigint";
    }
  }
  if (typeof value === "function" || typeof value === "symbol") return `is a ${typeof value}, which JSON cannot hold`;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return undefined;
  if (ArrayBuffer.isView(value)) return "is binary data, which JSON cannot hold; encode it, as base64 for example";
  if (Symbol.iterator in value || Symbol.asyncIterator in value) {
    return "is an iterable that JSON would lose or change; use an array or a plain object";
  }
  const opaque = [Promise, RegExp, ArrayBuffer].find((type) => value instanceof type);
  return opaque && `is of the class ${opaque.name}, whose contents JSON would lose`;
}
