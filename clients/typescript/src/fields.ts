// The gateway names its fields in snake_case, and this library in camelCase. Users' data is never renamed.
import type { components } from "./wire.js";

export type Wire = components["schemas"];

type CamelName<Name> = Name extends `${infer Head}_${infer Tail}` ? `${Head}${Capitalize<CamelName<Tail>>}` : Name;
export type Camel<Fields> = { [Name in keyof Fields as CamelName<Name>]: Fields[Name] };

export type Job = Camel<Wire["Job"]>;
export type HistoryEntry = Camel<Wire["HistoryEntry"]>;

/** Renames only the object's own fields, and nothing inside them. */
export function toCamel<Fields extends object>(fields: Fields): Camel<Fields> {
  return renamed(fields, (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase())) as Camel<Fields>;
}

export function toSnake(fields: object): Record<string, unknown> {
  return renamed(fields, (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

function renamed(fields: object, rename: (name: string) => string): Record<string, unknown> {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [rename(name), value]));
}
