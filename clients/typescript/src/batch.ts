// One call of a batch handler. Each job has an attempt of its own, which ends with what this call says of the job.
import type { Context } from "./attempt.js";
import { JobgateError, Snooze } from "./errors.js";

/** One job of a batch: its payload, and a context's calls but for sleeping and waiting. It succeeds when the handler returns. */
export interface BatchJob<Payload> extends Context {
  readonly payload: Payload;
  /** The result that this job has if it succeeds. */
  setResult(value: unknown): void;
  /** Ends this job alone as if its handler had thrown `error`, which may be a `PermanentFailure` or a `Snooze`. */
  fail(error: unknown): void;
}

/** The second parameter's `signal` is aborted once the signal of every job is. */
export type BatchHandler<Payload> = (jobs: BatchJob<Payload>[], batch: { readonly signal: AbortSignal }) => unknown;

export interface BatchOptions {
  /** The most jobs in one batch. By default 100. */
  maxJobs?: number;
  /** How long the first job of a batch waits for others. By default 1. */
  waitSeconds?: number;
}

export interface Batching extends Required<BatchOptions> {
  parse(payload: unknown): unknown;
  handler: BatchHandler<unknown>;
}

/** A job whose attempt waits for its batch. */
export interface Member {
  payload: unknown;
  context: Context;
  /** Resolves once the job is settled, or given up. */
  settled(): Promise<void>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

async function refuseTimer(): Promise<never> {
  throw new JobgateError(
    "invalid_call",
    "A job of a batch cannot sleep or wait, since that would end the others' run.",
  );
}
const NO_TIMERS = { sleep: refuseTimer, waitFor: refuseTimer };

/** Never rejects. A job whose payload does not fit is left out. */
export async function callBatch({ parse, handler }: Batching, members: Member[]): Promise<void> {
  const results = new Map<Member, unknown>();
  const errors = new Map<Member, unknown>();
  const jobs: BatchJob<unknown>[] = [];
  for (const member of members) {
    const setResult = (value: unknown) => void results.set(member, value);
    const fail = (error: unknown) => void errors.set(member, error);
    try {
      jobs.push({ ...member.context, ...NO_TIMERS, payload: await parse(member.payload), setResult, fail });
    } catch (error) {
      fail(error);
    }
  }
  try {
    if (jobs.length > 0) await handler([...jobs], { signal: onceAll(jobs.map((job) => job.signal)) });
  } catch (error) {
    // As when the handler passes on the signal of one job. That is no fault of the others.
    const stoppedForSome = jobs.some(({ signal }) => isReasonOf(signal, error));
    for (const member of members.filter((member) => !errors.has(member))) {
      errors.set(member, stoppedForSome ? (member.context.signal.reason ?? new Snooze(0)) : error);
    }
  }
  for (const member of members) {
    if (errors.has(member)) member.reject(errors.get(member));
    else member.resolve(results.get(member));
  }
}

/** Node's own functions wrap the signal's reason in an AbortError. */
function isReasonOf(signal: AbortSignal, error: unknown): boolean {
  return signal.aborted && (error === signal.reason || (error instanceof Error && error.cause === signal.reason));
}

function onceAll(signals: AbortSignal[]): AbortSignal {
  const all = new AbortController();
  const check = () => {
    if (signals.every((signal) => signal.aborted)) all.abort(signals[0]?.reason);
  };
  for (const signal of signals) signal.addEventListener("abort", check);
  check();
  return all.signal;
}
