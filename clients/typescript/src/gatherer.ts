// Gathers jobs into batches. A batch takes no place among `concurrency` until it is full, or has waited its time.
import type { Batching, Member } from "./batch.js";
import { Snooze } from "./errors.js";
import type { Wire } from "./fields.js";
import { now } from "./transport.js";

// A time limit runs from the hand-out. A job spends at most these shares of it on gathering, and on waiting in all.
const GATHERING_SHARE = 0.1;
const WAITING_SHARE = 0.25;
const TICK_MILLISECONDS = 20;

interface Waiting extends Member {
  giveBackAt: number;
}

interface Batch {
  batching: Batching;
  members: Waiting[];
  dueAt: number;
  /** No top-up has come back empty since its last job arrived. */
  mayFindMore: boolean;
}

export class Gatherer {
  /** Oldest first. Their leases are renewed while they wait for a place. */
  readonly ready: Batch[] = [];
  readonly #gathering = new Map<Batching, Batch>();
  /** Those whose last batch found no place in time, so that the next does not wait. */
  readonly #hurried = new Set<Batching>();
  #ticks: NodeJS.Timeout | undefined;
  #toppingUp = false;

  /** `onChange` starts what is ready, if there is a place. */
  constructor(private readonly onChange: () => void) {}

  get isEmpty(): boolean {
    return this.ready.length === 0 && this.#gathering.size === 0;
  }

  /** Call `nextTopUp` afterwards, until it gives nothing. No batch is due before then. */
  add(batching: Batching, member: Member): void {
    const limit = member.context.timeoutSeconds ?? Infinity;
    const dueAt = now() + (this.#hurried.delete(batching) ? 0 : batching.waitSeconds);
    const batch = this.#gathering.get(batching) ?? { batching, members: [], dueAt, mayFindMore: true };
    batch.members.push({ ...member, giveBackAt: now() + limit * WAITING_SHARE });
    batch.dueAt = Math.min(batch.dueAt, now() + limit * GATHERING_SHARE);
    batch.mayFindMore = this.#toppingUp = true;
    this.#gathering.set(batching, batch);
    if (batch.members.length >= batching.maxJobs) this.#makeReady(batch);
    this.#ticks ??= setInterval(() => this.#tick(), TICK_MILLISECONDS);
  }

  /** What to reserve for a batch that is not full. */
  nextTopUp(): { wanted: number; accepts: Wire["Accept"][] } | undefined {
    for (const batch of this.#gathering.values()) {
      const [first] = batch.members;
      if (!batch.mayFindMore || !first) continue;
      batch.mayFindMore = false;
      const versions = [...new Set(batch.members.map(({ context }) => context.version))].sort();
      const wanted = batch.batching.maxJobs - batch.members.length;
      return { wanted, accepts: [{ type: first.context.type, versions }] };
    }
    this.#toppingUp = false;
    return undefined;
  }

  /** Makes every batch ready as it is. */
  flush(): void {
    for (const batch of this.#gathering.values()) this.#makeReady(batch);
  }

  /** Gives back every job that has not started. */
  release(): void {
    this.#drop(() => true);
  }

  #makeReady(batch: Batch): void {
    this.#gathering.delete(batch.batching);
    this.ready.push(batch);
  }

  #tick(): void {
    for (const batch of this.#gathering.values()) {
      if (now() >= batch.dueAt && !this.#toppingUp) this.#makeReady(batch);
    }
    this.#drop(({ context }) => context.signal.aborted);
    this.onChange();
    for (const { batching, members } of this.ready) {
      if (members.some(isOverdue)) this.#hurried.add(batching);
    }
    if (this.ready.length > 0) this.#drop(isOverdue);
    if (this.isEmpty) {
      clearInterval(this.#ticks);
      this.#ticks = undefined;
    }
  }

  #drop(unwanted: (member: Waiting) => boolean): void {
    const keepsSome = (batch: Batch) => {
      const dropped = new Set(batch.members.filter(unwanted));
      for (const { context, reject } of dropped) reject(context.signal.reason ?? new Snooze(0));
      batch.members = batch.members.filter((member) => !dropped.has(member));
      return batch.members.length > 0;
    };
    for (const batch of this.#gathering.values()) if (!keepsSome(batch)) this.#gathering.delete(batch.batching);
    this.ready.push(...this.ready.splice(0).filter(keepsSome));
  }
}

function isOverdue(member: Waiting): boolean {
  return now() >= member.giveBackAt;
}
