// The lines that a handler has logged and that no gateway has confirmed yet.
import { inspect } from "node:util";
import { ApiError } from "./errors.js";
import { isOutage } from "./transport.js";

const LEVELS = ["debug", "info", "warning", "error"] as const;
export type LogLevel = (typeof LEVELS)[number];

interface Line {
  n: number;
  level: LogLevel;
  message: string;
}

/** As many as a job keeps. The gateway counts the rest from the gap in the numbers. */
const FIRST = 100;
const LAST = 900;
const MESSAGE_BYTES = 4096;
const CALL_LINES = 500;
const CALL_CHARACTERS = 128 * 1024;

export class LogLines {
  #count = 0;
  #lines: Line[] = [];

  get isEmpty(): boolean {
    return this.#lines.length === 0;
  }

  add(message: unknown, level: unknown): void {
    this.#lines.push({ n: ++this.#count, level: levelOf(level), message: textOf(message) });
    const oldest = this.#lines.length - LAST - 1;
    if (oldest >= 0 && (this.#lines[oldest]?.n ?? 0) > FIRST) this.#lines.splice(oldest, 1);
  }

  /** Sends the oldest lines. It forgets them once they are taken or refused, and throws if nothing answered. */
  async sendPage(extend: (log: Line[]) => Promise<unknown>): Promise<void> {
    const page = this.#page();
    await extend(page).catch(unlessRefusal);
    const last = page.at(-1)?.n ?? 0;
    this.#lines = this.#lines.filter((line) => line.n > last);
  }

  /** Sends a settlement with the lines. Those that it has no room for go ahead of it. */
  async sendWith(settle: (log?: Line[]) => Promise<void>, extend: (log: Line[]) => Promise<void>): Promise<void> {
    while (this.#page().length < this.#lines.length) await this.sendPage(extend);
    if (this.isEmpty) return settle();
    try {
      await settle(this.#page());
    } catch (error) {
      unlessRefusal(error);
      // In two parts, neither can spoil the other.
      await this.sendPage(extend);
      await settle();
    }
  }

  #page(): Line[] {
    const page: Line[] = [];
    let size = 0;
    for (const line of this.#lines) {
      size += JSON.stringify(line).length;
      if (page.push(line) === CALL_LINES || size > CALL_CHARACTERS) break;
    }
    return page;
  }
}

function unlessRefusal(error: unknown): void {
  if (!(error instanceof ApiError) || isOutage(error)) throw error;
}

function levelOf(level: unknown): LogLevel {
  const name = typeof level === "string" ? level.toLowerCase() : "info";
  return name === "warn" ? "warning" : name === "critical" ? "error" : (LEVELS.find((one) => one === name) ?? "info");
}

/** The start of any value's text. The way through bytes replaces lone surrogates, and lets go of a long original. */
function textOf(message: unknown): string {
  try {
    // An error's other properties often hold a request with its secrets.
    const text = typeof message === "string" || message instanceof Error ? String(message) : inspect(message);
    const bytes = Buffer.from(text.slice(0, MESSAGE_BYTES)).subarray(0, MESSAGE_BYTES);
    return new TextDecoder().decode(bytes, { stream: true }); // which leaves out a character that was cut
  } catch {
    return "A value could not be turned into text.";
  }
}
