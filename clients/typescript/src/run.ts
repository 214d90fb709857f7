// One run of a worker: reserving jobs while there is room for them, and settling each.
import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { afterError, attempt, type Handler, type Settlement, unfitResult } from "./attempt.js";
import { type Batching, callBatch } from "./batch.js";
import { ApiError } from "./errors.js";
import type { Wire } from "./fields.js";
import { Gatherer } from "./gatherer.js";
import { BulkCalls, JobCalls } from "./job-calls.js";
import { isLeaseGone, Lease } from "./lease.js";
import type { LogLines } from "./log.js";
import { serveProbes } from "./probes.js";
import { backoffSeconds, isOutage, isTurnedAway, now, pathOf, pause, type Transport } from "./transport.js";

export interface RunSettings {
  id: string | undefined;
  queues: string[];
  accepts: Wire["Accept"][];
  concurrency: number;
  leaseSeconds: number | undefined;
  maxJobs: number;
  stopWhenEmpty: boolean;
  healthPort: number | undefined;
  handlerFor(job: Wire["ReservedJob"]): Handler<unknown> | Batching;
  warn(message: string): void;
}

const POLL_SECONDS = 20;
/** A run that stops when it is empty polls briefly, so that it sees its last job end. */
const BRIEF_POLL_SECONDS = 0.25;

export class Run {
  readonly #instance = randomBytes(6).toString("hex");
  readonly #id: string;
  readonly #stopping = new AbortController();
  /** One for each place that is taken, by a job or by a batch. */
  readonly #running = new Set<Promise<void>>();
  /** Jobs that have no place of their own: those of batches, and those that are being given back. */
  readonly #placeless = new Set<Promise<void>>();
  readonly #gatherer = new Gatherer(() => this.#fillPlaces());
  readonly #calls: JobCalls;
  readonly #bulkCalls: JobCalls;
  #onJobEnd = () => {};
  #answered = false;
  /** Whether a gateway has answered the last call. Every call has a timeout, so that was lately. */
  #inTouch = false;
  #taken = 0;
  #successes = 0;
  #fatal: unknown;

  constructor(
    private readonly transport: Transport,
    private readonly settings: RunSettings,
  ) {
    this.#id = settings.id ?? `${hostname()}.${this.#instance}`;
    const heard = (answered: boolean) => {
      this.#inTouch = answered;
    };
    this.#calls = new JobCalls(transport, heard);
    this.#bulkCalls = new BulkCalls(transport, heard);
  }

  stop(): void {
    this.#stopping.abort();
    this.#gatherer.release();
    this.#onJobEnd();
  }

  async untilDone(): Promise<number> {
    const { healthPort } = this.settings;
    const isReady = () => this.#inTouch && !this.#stopping.signal.aborted;
    const closeProbes = healthPort === undefined ? undefined : await serveProbes(healthPort, isReady);
    return this.#workUntilDone().finally(closeProbes);
  }

  async #workUntilDone(): Promise<number> {
    await this.#takeJobs().catch((error) => this.#abandon(error));
    this.stop();
    await Promise.all([...this.#running, ...this.#placeless]);
    if (this.#answered) {
      // A worker that cannot say goodbye is forgotten after a while.
      const path = `${pathOf("workers", this.#id)}?instance=${this.#instance}`;
      await this.transport.send("DELETE", path, { retrySeconds: 0 }).catch(() => {});
    }
    if (this.#fatal) throw this.#fatal;
    return this.#successes;
  }

  #abandon(error: unknown): void {
    this.#fatal ??= error;
    this.stop();
  }

  async #takeJobs(): Promise<void> {
    const { concurrency, maxJobs, stopWhenEmpty } = this.settings;
    while ((this.#taken < maxJobs || !this.#gatherer.isEmpty) && !this.#stopping.signal.aborted) {
      const room = Math.min(concurrency - this.#running.size, maxJobs - this.#taken);
      if (room <= 0) {
        await new Promise<void>((resolve) => {
          this.#onJobEnd = resolve;
        });
        continue;
      }
      // Only an idle worker can tell that the queues are empty, since a job's end may make another one ready.
      const mayEnd = stopWhenEmpty && this.#running.size === 0 && this.#placeless.size === 0;
      const jobs = await this.#reserve(room, mayEnd ? 0 : stopWhenEmpty ? BRIEF_POLL_SECONDS : POLL_SECONDS);
      if (mayEnd && jobs.length === 0) return;
      for (const job of jobs) this.#start(job);
      if (!this.#gatherer.isEmpty) await this.#topUp();
    }
  }

  /** Fills batches with jobs that are ready, and with no other kind, for which there might be no place. */
  async #topUp(): Promise<void> {
    const { maxJobs, stopWhenEmpty } = this.settings;
    for (let topUp = this.#gatherer.nextTopUp(); topUp; topUp = this.#gatherer.nextTopUp()) {
      const wanted = Math.min(topUp.wanted, maxJobs - this.#taken);
      // After any trouble the batch runs as it is, and the next poll reports it.
      const jobs = wanted > 0 ? await this.#poll(wanted, 0, topUp.accepts).catch(() => []) : [];
      for (const job of jobs) this.#start(job);
    }
    if (stopWhenEmpty || this.#taken >= maxJobs) this.#gatherer.flush();
    this.#fillPlaces();
  }

  async #poll(room: number, waitSeconds: number, accepts: Wire["Accept"][]): Promise<Wire["ReservedJob"][]> {
    const body: Wire["Reserve"] = {
      queues: this.settings.queues,
      accepts,
      worker_id: this.#id,
      instance: this.#instance,
      max_jobs: room,
      wait_seconds: this.#inTouch ? waitSeconds : 0, // an answer at once shows that the URL is right, or the gateway back
      lease_seconds: this.settings.leaseSeconds,
    };
    const call = { body, waitSeconds, retrySeconds: 0, signal: this.#stopping.signal };
    const { jobs } = await this.transport.send<Wire["Reserved"]>("POST", "/v1/reserve", call);
    this.#answered = this.#inTouch = true;
    return jobs;
  }

  /** Waits for a gateway that is away, unless the run is meant to end. */
  async #reserve(room: number, waitSeconds: number): Promise<Wire["ReservedJob"][]> {
    const { accepts, stopWhenEmpty, warn } = this.settings;
    const { signal } = this.#stopping;
    let awaySince: number | undefined;
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        return await this.#poll(room, waitSeconds, accepts);
      } catch (error) {
        if (signal.aborted) break;
        this.#inTouch = false;
        if (!this.#mayPass(error)) throw error;
        if (awaySince === undefined) warn(waitingFor(error));
        awaySince ??= now();
        if (stopWhenEmpty && now() - awaySince >= this.transport.retrySeconds) throw error;
        await pause(backoffSeconds(failures), signal);
      }
    }
    return [];
  }

  /** Before any gateway has answered, a reply from something else means that the URL is wrong. */
  #mayPass(error: unknown): error is Error {
    if (!(error instanceof ApiError)) return isOutage(error);
    return error.status >= 500 || (this.#answered && isOutage(error));
  }

  #start(job: Wire["ReservedJob"]): void {
    const handler = this.settings.handlerFor(job);
    const isSingle = typeof handler === "function";
    // A batch may have taken the last place while the poll waited.
    if (this.#stopping.signal.aborted || (isSingle && this.#running.size >= this.settings.concurrency)) {
      this.#track(this.#placeless, this.#settle(job, this.#calls, { verb: "release", fields: {} }));
      return;
    }
    this.#taken++;
    if (isSingle) this.#track(this.#running, this.#work(job, this.#calls, handler));
    else this.#gather(job, handler);
  }

  #gather(job: Wire["ReservedJob"], batching: Batching): void {
    const join: Handler<unknown> = (payload, context) =>
      new Promise((resolve, reject) => {
        this.#gatherer.add(batching, { payload, context, resolve, reject, settled: () => work });
      });
    const work: Promise<void> = this.#track(this.#placeless, this.#work(job, this.#bulkCalls, join));
  }

  /** A batch keeps its place until each of its jobs is settled or given up. */
  #fillPlaces(): void {
    while (this.#running.size < this.settings.concurrency) {
      const batch = this.#gatherer.ready.shift();
      if (!batch) return;
      this.#track(this.#running, Promise.all(batch.members.map((member) => member.settled())));
      void callBatch(batch.batching, batch.members);
    }
  }

  #track(among: Set<Promise<void>>, work: Promise<unknown>): Promise<void> {
    const tracked = work
      .then(
        () => {},
        (error) => this.#abandon(error),
      )
      .finally(() => {
        among.delete(tracked);
        this.#fillPlaces();
        this.#onJobEnd();
      });
    among.add(tracked);
    return tracked;
  }

  async #work(job: Wire["ReservedJob"], calls: JobCalls, handler: Handler<unknown>): Promise<void> {
    const lease = new Lease(calls, job);
    const settlement = await attempt(job, lease, handler);
    if (settlement) await this.#settle(job, calls, settlement, lease.lines);
    else this.#warnOf(job, `was given up with ${lease.signal.reason.code}`);
  }

  async #settle(job: Wire["ReservedJob"], calls: JobCalls, settlement: Settlement, lines?: LogLines): Promise<void> {
    const { verb, fields } = settlement;
    // Only the code is logged, because an error's text may quote a sensitive payload.
    if (verb === "fail") this.#warnOf(job, `failed with ${JSON.stringify(fields.error?.code)}`);
    try {
      const send = (to: typeof verb | "extend", given: object) => {
        const body = { ...given, lease_token: job.lease_token };
        return this.#untilAnswered(() => calls.send(job.id, to, { body, retrySeconds: 0 }));
      };
      const extend = (log: unknown) => send("extend", { log });
      await (lines ? lines.sendWith((log) => send(verb, { ...fields, log }), extend) : send(verb, fields));
      if (verb === "ack") this.#successes++;
    } catch (error) {
      if (!(error instanceof ApiError) || isOutage(error)) throw error;
      if (verb === "fail" || isLeaseGone(error) || error.status === 401 || error.status >= 500) {
        this.#warnOf(job, `could not be settled: its ${verb} was refused with ${error.code}`);
      } else {
        await this.#settle(job, calls, verb === "ack" ? unfitResult(error) : afterError(error));
      }
    }
  }

  /** A late ack still counts, so only a run that is meant to end gives up. */
  async #untilAnswered(send: () => Promise<void>): Promise<void> {
    const since = now();
    for (let failures = 1; ; failures++) {
      try {
        return await send();
      } catch (error) {
        const ending = this.#stopping.signal.aborted || this.settings.stopWhenEmpty;
        if (!isOutage(error) || (ending && now() - since >= this.transport.retrySeconds)) throw error;
        await pause(backoffSeconds(failures));
      }
    }
  }

  #warnOf(job: Wire["ReservedJob"], what: string): void {
    this.settings.warn(`Attempt ${job.attempt} of job ${job.id} (${job.type}) ${what}.`);
  }
}

function waitingFor(error: Error): string {
  return isTurnedAway(error)
    ? `The gateway answered ${error.code}, so the worker will try again.`
    : `${error.message} Trying again.`;
}
