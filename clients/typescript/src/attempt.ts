// One attempt at a job: calling its handler, and turning the handler's end into a settlement.
import { once } from "node:events";
import { inspect } from "node:util";
import { Durable, type DurableCalls } from "./durable.js";
import { JobgateError, PermanentFailure, Snooze } from "./errors.js";
import { type Camel, toCamel, type Wire } from "./fields.js";
import { type JobArguments, type JobDefinition, type NewJob, newJob, toWire } from "./jobs.js";
import { copy } from "./json.js";
import type { Lease } from "./lease.js";
import type { LogLevel } from "./log.js";
import { isOverQuota, pause } from "./transport.js";

type Envelope = Camel<Omit<Wire["ReservedJob"], "payload" | "checkpoints" | "signals" | `lease_${string}`>>;

/** What a handler may know of its job, and do with it. */
export interface Context extends Readonly<Envelope>, DurableCalls {
  /** Aborted at a cancel, at the time limit, at a sleep, or when the lease is lost. Its reason is an `Interrupted`. */
  readonly signal: AbortSignal;
  /** Reports any JSON value of up to 16 KiB. The latest one is sent in the background. */
  progress(value: unknown): void;
  /** Adds a line to the job's history, by default at "info". It is sent in the background, and never throws. */
  log(message: unknown, level?: LogLevel): void;
  /** Enqueues a job together with this job's ack, and so only if the handler returns. */
  enqueue<Kind extends string | JobDefinition>(...job: JobArguments<Kind>): void;
  /** The same for jobs of this job's workflow, in its own step or in one that comes after it. */
  addToStep(step: string, jobs: Iterable<NewJob>): void;
}

/** The job succeeds when its handler returns, and the value is its result. */
export type Handler<Payload> = (payload: Payload, context: Context) => unknown;

export type Settlement =
  | { verb: "ack"; fields: Omit<Wire["Ack"], "lease_token"> }
  | { verb: "fail"; fields: Omit<Wire["Fail"], "lease_token"> }
  | { verb: "release"; fields: Omit<Wire["Release"], "lease_token"> };

/** How long a handler keeps its place among `concurrency` after it has lost its job. */
const WIND_DOWN_SECONDS = 5;

/** Never rejects. It gives no settlement if the job is no longer this worker's. */
export async function attempt(
  job: Wire["ReservedJob"],
  lease: Lease,
  handler: Handler<unknown>,
): Promise<Settlement | undefined> {
  const over = new AbortController();
  const abandoned = once(lease.lost, "abort").then(() => pause(WIND_DOWN_SECONDS, over.signal));
  const settlement = await Promise.race([untilItEnds(job, lease, handler), abandoned]);
  over.abort();
  await lease.end();
  return settlement && !lease.lost.aborted ? settlement : undefined;
}

/** A run also ends where its handler sleeps or waits. That decides its settlement, whatever the handler does next. */
function untilItEnds(job: Wire["ReservedJob"], lease: Lease, handler: Handler<unknown>): Promise<Settlement> {
  return new Promise((resolve, reject) => {
    const durable: Durable = new Durable(job, lease, async (release) => {
      const fields = await release;
      lease.suspend();
      resolve({ verb: "release", fields });
    });
    callHandler(job, lease, durable, handler).then((end) => durable.isSuspended || resolve(end), reject);
  });
}

async function callHandler(
  job: Wire["ReservedJob"],
  lease: Lease,
  durable: Durable,
  handler: Handler<unknown>,
): Promise<Settlement> {
  const { payload, checkpoints, signals, lease_token, lease_seconds, lease_expires_at, ...envelope } = job;
  const enqueued: NewJob[] = [];
  const added = new Map<string, NewJob[]>();
  const mayCarry = () => durable.refuseInOnce("put jobs on the ack", "a later run would skip it");
  const context: Context = {
    ...toCamel(envelope),
    ...durable.calls(),
    signal: lease.signal,
    progress: (value) => lease.report(value),
    log: (message, level) => lease.log(message, level),
    enqueue: <Kind extends string | JobDefinition>(...job: JobArguments<Kind>) => {
      mayCarry();
      enqueued.push(newJob<Kind>(...job));
    },
    addToStep: (step, jobs) => {
      mayCarry();
      added.set(step, [...(added.get(step) ?? []), ...jobs]);
    },
  };
  let result: unknown;
  try {
    result = await handler(payload, context);
  } catch (error) {
    // Node's own functions wrap the signal's reason in an AbortError.
    const wrapsReason = lease.signal.aborted && error instanceof Error && error.cause === lease.signal.reason;
    return afterError(wrapsReason ? lease.signal.reason : error);
  }
  try {
    // The copy finds what JSON cannot hold while the job can still be failed for it.
    return { verb: "ack", fields: copy({ result, ...(await followUps(enqueued, added)) }) as Wire["Ack"] };
  } catch (error) {
    return unfitResult(error);
  }
}

async function followUps(
  enqueued: NewJob[],
  added: Map<string, NewJob[]>,
): Promise<Pick<Wire["Ack"], "enqueue" | "add">> {
  const eachToWire = (jobs: NewJob[]) => Promise.all(jobs.map(toWire));
  const steps = await Promise.all(Array.from(added, async ([step, jobs]) => [step, await eachToWire(jobs)]));
  return {
    enqueue: enqueued.length > 0 ? await eachToWire(enqueued) : undefined,
    add: steps.length > 0 ? Object.fromEntries(steps) : undefined,
  };
}

export function afterError(error: unknown): Settlement {
  if (error instanceof Snooze) {
    return { verb: "release", fields: { delay_seconds: error.seconds, delay_group: error.delayGroup } };
  }
  return { verb: "fail", fields: { error: reportOf(error), permanent: error instanceof PermanentFailure } };
}

/** Fails the job for good, because the work is done and another attempt would do it again. */
export function unfitResult(cause: unknown): Settlement {
  const message = `The handler finished, but its outcome cannot be stored. ${reportOf(cause).message}`;
  return afterError(new PermanentFailure(message, { code: isOverQuota(cause) ? "quota_exceeded" : "invalid_result" }));
}

/** JavaScript can throw any value. */
function reportOf(error: unknown): Wire["ErrorReport"] {
  if (!(error instanceof Error)) {
    return { code: "error", message: sendable(typeof error === "string" ? error : inspect(error), 4096) };
  }
  const name = error.name === "Error" ? error.constructor.name : error.name;
  return {
    code: sendable(String(error instanceof JobgateError ? error.code : name), 128),
    message: sendable(String(error.message), 4096),
    trace: sendable(traceOf(error), 30_000),
  };
}

/** The start of a text, without the lone surrogates that the gateway refuses. The cut itself can leave one. */
function sendable(text: string, most: number): string {
  return text.slice(0, most).replace(/\p{Surrogate}/gu, "\ufffd");
}

/** The stacks alone, because an error's other properties often hold a request with its secrets. */
function traceOf(error: Error, depth = 0): string {
  const cause = error.cause instanceof Error && depth < 5 ? `\nCaused by: ${traceOf(error.cause, depth + 1)}` : "";
  return `${error.stack}${cause}`;
}
