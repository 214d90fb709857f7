// One run's view of a durable job. A sleep or a wait keeps its deadline in a checkpoint, which rides on the release.
// All three libraries write it alike.
import { AsyncLocalStorage } from "node:async_hooks";
import { ApiError, JobgateError, PermanentFailure, WaitTimeout } from "./errors.js";
import type { Wire } from "./fields.js";
import { copy } from "./json.js";
import type { Lease } from "./lease.js";
import { now } from "./transport.js";

/** A value as it is after a trip through JSON. */
export type Saved<Value> = unknown extends Value
  ? Value
  : Value extends { toJSON(): infer Json }
    ? Json
    : Value extends object
      ? {
          [Field in keyof Value]: Value[Field] extends infer Held
            ? Held extends undefined
              ? Held
              : Saved<Held>
            : never;
        }
      : Value extends string | number | bigint | boolean
        ? Value
        : null;

export interface DurableCalls {
  /** What this run and earlier ones have saved. */
  readonly checkpoints: Readonly<Record<string, unknown>>;
  /** Saves a value in place of any earlier one, and resolves once it is committed. */
  checkpoint(name: string, value: unknown): Promise<void>;
  /** Runs the function and saves its result, unless an earlier run has. Every run gets the saved result. */
  once<Result>(name: string, work: () => Result): Promise<Saved<Awaited<Result>>>;
  /** Gives the job back until that long after it first came here. This run's promise then never settles. */
  sleep(name: string, seconds: number): Promise<void>;
  /** The same until the signal comes. It resolves to the signal's value, or rejects with `WaitTimeout`. */
  waitFor<Value = unknown>(name: string, timeoutSeconds: number): Promise<Value>;
}

type Release = Omit<Wire["Release"], "lease_token">;
type Timer = { until: string; timed_out?: boolean };

/** A signal whose name starts so puts the job's clock forward, by its value in seconds. Tests send it. */
const SKIP = "jobgate:skip:";
const LONGEST_NAME = 128;
const LONGEST_SECONDS = 3650 * 86400;
const SHORTEST_DELAY_SECONDS = 0.001;
const inOnce = new AsyncLocalStorage<Durable>();

export class Durable {
  readonly #receivedAt = now();
  readonly #saved: Record<string, unknown>;
  readonly #used = new Set<string>();
  readonly #running = new Set<Promise<unknown>>();
  isSuspended = false;

  /** `onSuspend` is called if the job is to sleep or wait. The release is ready once the calls in flight have ended. */
  constructor(
    private readonly job: Wire["ReservedJob"],
    private readonly lease: Lease,
    private readonly onSuspend: (release: Promise<Release>) => void,
  ) {
    this.#saved = Object.assign(Object.create(null), job.checkpoints);
  }

  calls(): DurableCalls {
    return {
      checkpoints: this.#saved,
      checkpoint: (name, value) => this.#unlessSuspended(() => this.#track(this.#commit(checkedName(name), value))),
      once: (name, work) => this.#unlessSuspended(() => this.#once(checkedName(name), work)) as Promise<never>,
      sleep: (name, seconds) => this.#unlessSuspended(() => this.#sleep(name, seconds)),
      waitFor: (name, seconds) => this.#unlessSuspended(() => this.#waitFor(name, seconds)) as Promise<never>,
    };
  }

  refuseInOnce(what: string, why: string): void {
    if (inOnce.getStore() !== this) return;
    throw new JobgateError("invalid_call", `The function of once() cannot ${what}, because ${why}. Do that after it.`);
  }

  /** A function that `once` has started may finish, even if the job has been put to sleep meanwhile. */
  async #unlessSuspended<Result>(call: () => Promise<Result>): Promise<Result> {
    return this.isSuspended && inOnce.getStore() !== this ? never() : call();
  }

  #track<Result>(call: Promise<Result>): Promise<Result> {
    this.#running.add(call);
    return call.finally(() => this.#running.delete(call));
  }

  async #once(name: string, work: () => unknown): Promise<unknown> {
    this.#claim(name);
    if (!(name in this.#saved)) {
      this.lease.signal.throwIfAborted();
      try {
        await this.#track(inOnce.run(this, async () => this.#commit(name, await work())));
      } catch (error) {
        this.#used.delete(name); // the handler may try again
        throw error;
      }
    }
    return structuredClone(this.#saved[name]);
  }

  async #commit(name: string, value: unknown): Promise<void> {
    try {
      const saved = copy(value);
      await this.lease.save({ [name]: saved });
      this.#saved[name] = saved;
    } catch (error) {
      if (!(error instanceof JobgateError && isUnfit(error))) throw error;
      // For good, because the work is done and another attempt would do it again.
      const message = `The checkpoint ${name} cannot be stored. ${error.message}`;
      throw new PermanentFailure(message, { code: "invalid_checkpoint" });
    }
  }

  async #sleep(name: string, seconds: number): Promise<void> {
    const [key, timer] = this.#timer("sleep:", name, seconds);
    if (!(key in this.#saved) || deadlineOf(timer) > this.#now()) await this.#suspend(key, timer);
  }

  /** Only a time-out needs saving, since a signal never changes. */
  async #waitFor(name: string, seconds: number): Promise<unknown> {
    const [key, timer] = this.#timer("wait:", name, seconds);
    const { signals = {} } = this.job;
    if (!timer.timed_out) {
      if (Object.hasOwn(signals, name)) return signals[name];
      // The signals are those of the hand-out, so a deadline that has passed since then proves nothing.
      if (!(key in this.#saved) || deadlineOf(timer) > this.#handedOutAt()) await this.#suspend(key, timer, name);
      await this.#track(this.#commit(key, { ...timer, timed_out: true }));
    }
    throw new WaitTimeout("wait_timeout", `The signal ${name} did not come in time.`);
  }

  #timer(prefix: string, name: string, seconds: number): [key: string, timer: Timer] {
    this.refuseInOnce("sleep or wait", "it would then run again");
    const key = checkedName(name, prefix);
    if (!(typeof seconds === "number" && seconds >= 0 && seconds <= LONGEST_SECONDS)) {
      throw new JobgateError("invalid_value", `A job can sleep or wait for 0 seconds to 10 years; got ${seconds}.`);
    }
    this.#claim(key);
    return [key, (this.#saved[key] as Timer) ?? { until: new Date((this.#now() + seconds) * 1000).toISOString() }];
  }

  /** A name that came again would skip its work, as in a loop. */
  #claim(name: string): void {
    if (this.#used.has(name)) {
      const message = `The name ${name} is used twice in one run. In a loop, add the item's id to it.`;
      throw new JobgateError("invalid_call", message);
    }
    this.#used.add(name);
  }

  /** JavaScript's `catch` takes every error, so the handler is not resumed at all. */
  #suspend(key: string, timer: Timer, signal?: string): Promise<never> {
    this.isSuspended = true;
    const release = Promise.allSettled(this.#running).then(() => ({
      delay_seconds: Math.max(deadlineOf(timer) - this.#now(), SHORTEST_DELAY_SECONDS),
      checkpoints: key in this.#saved ? undefined : { [key]: timer },
      until_signal: signal,
    }));
    this.onSuspend(release);
    return never();
  }

  /** On the gateway's clock, so that workers' own clocks do not have to agree. */
  #handedOutAt(): number {
    const skips = Object.entries(this.job.signals ?? {}).filter(([name]) => name.startsWith(SKIP));
    const skipped = skips.reduce((sum, [, seconds]) => sum + (Number.isInteger(seconds) ? Number(seconds) : 0), 0);
    return Date.parse(this.job.lease_expires_at) / 1000 - this.job.lease_seconds + skipped;
  }

  #now(): number {
    return this.#handedOutAt() + now() - this.#receivedAt;
  }
}

export function checkedName(name: string, prefix = ""): string {
  const most = LONGEST_NAME - prefix.length;
  if (typeof name !== "string" || name === "" || [...name].length > most || /[\p{Cc}\p{Surrogate}]/u.test(name)) {
    const message = `A name must be a string of 1 to ${most} characters, none of them a control character.`;
    throw new JobgateError("invalid_value", message);
  }
  return prefix + name;
}

function isUnfit(error: JobgateError): boolean {
  return error instanceof ApiError ? [400, 413, 422].includes(error.status) : error.code === "invalid_value";
}

function deadlineOf(timer: Timer): number {
  return Date.parse(timer.until) / 1000;
}

/** A new one each time, so that the handler that awaits it can be collected. */
function never(): Promise<never> {
  return new Promise(() => {});
}
