// How many requests are on their way to one gateway. Each takes a socket, and a process may have only 1,024.
import { Unreachable } from "./errors.js";

const MOST_CALLS = 32;
/** Counted apart, so that long polls hold up no other call. */
const MOST_POLLS = 256;

class Semaphore {
  #free: number;
  readonly #waiting = new Set<() => void>();

  constructor(free: number) {
    this.#free = free;
  }

  /** False if no place came free within `seconds`. */
  async acquire(seconds?: number): Promise<boolean> {
    if (this.#free > 0) {
      this.#free--;
      return true;
    }
    return new Promise((resolve) => {
      const end = (acquired: boolean) => {
        this.#waiting.delete(admit);
        clearTimeout(timer);
        resolve(acquired);
      };
      const admit = () => end(true);
      const timer = seconds === undefined ? undefined : setTimeout(end, seconds * 1000, false);
      this.#waiting.add(admit);
    });
  }

  release(): void {
    const [admit] = this.#waiting;
    if (admit) admit();
    else this.#free++;
  }
}

export class Places {
  readonly #origin: string;
  readonly #calls = new Semaphore(MOST_CALLS);
  readonly #polls = new Semaphore(MOST_POLLS);
  #answeredAt = 0;

  constructor(url: URL) {
    this.#origin = url.origin;
  }

  /** `send` gets what is left of a long poll's wait. One that has spent it all here goes as a plain call. */
  async take<Reply>(wait: number, requestSeconds: number, send: (wait: number) => Promise<Reply>): Promise<Reply> {
    const waitEnds = performance.now() + wait * 1000;
    if (wait > 0 && (await this.#polls.acquire(wait))) {
      return send(Math.max(0, waitEnds - performance.now()) / 1000).finally(() => this.#polls.release());
    }
    await this.#calls.acquire();
    try {
      // Or each call that waits for a gateway that hangs would sit out a timeout of its own, one after another.
      if (performance.now() - Math.max(waitEnds, this.#answeredAt) > requestSeconds * 1000) {
        const why = `the calls before this one got no answer in ${requestSeconds} s`;
        throw new Unreachable("unreachable", `No gateway could be reached at ${this.#origin}: ${why}.`);
      }
      const reply = await send(0);
      this.#answeredAt = performance.now();
      return reply;
    } finally {
      this.#calls.release();
    }
  }
}
