// JSON as text. JSON.parse would round 9007199254740993, turn 1.0 into 1 and reorder keys, so users' documents never
// pass through it on their way to or from the screen.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** The text of each member of an object, by name, or of each item of a list, by position. */
export function members(text) {
  const found = new Map();
  let depth = 0;
  let start = 0;
  let name = null;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === 1 && token === ":") name = JSON.parse(text.slice(start, index));
    if (depth === 1 && (token === "," || closes(token))) {
      const value = text.slice(start, index).trim();
      if (value) found.set(name ?? found.size, value);
    }
    if (depth === 0 || (depth === 1 && (token === "," || token === ":"))) start = index + 1;
    depth += opens(token) - closes(token);
  }
  return found;
}

/** Pieces of `[kind, text]` that differ from the document only in the space between its tokens. */
export function indented(text) {
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  return tokens.map((token, i) => {
    if (opens(token)) return ["", closes(tokens[i + 1]) ? token : (depth++, token + newLine())];
    if (closes(token)) return ["", opens(tokens[i - 1]) ? token : (depth--, newLine() + token)];
    if (token === "," || token === ":") return ["", token + (token === "," ? newLine() : " ")];
    return [tokens[i + 1] === ":" ? "name" : token[0] === '"' ? "string" : "literal", token];
  });
}

/** JSON text that goes into a request as it is. */
export class Verbatim {
  constructor(text, what = "That") {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${what} is not valid JSON: ${error.message}`);
    }
    this.text = text;
  }
}

export function stringify(value) {
  if (value instanceof Verbatim) return value.text;
  if (value === null || typeof value !== "object" || Array.isArray(value)) return JSON.stringify(value);
  const given = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${given.map(([name, item]) => `${JSON.stringify(name)}:${stringify(item)}`)}}`;
}
