// One job's lease: renewing it while the handler runs, and hearing that the handler should stop.
import { ApiError, Interrupted, JobgateError } from "./errors.js";
import type { Wire } from "./fields.js";
import type { JobCalls } from "./job-calls.js";
import { readableCopy, stringify } from "./json.js";
import { LogLines } from "./log.js";
import { pause } from "./transport.js";

/** A renewal also carries progress and hears of a cancel, so even a long lease is renewed this often. */
const RENEWAL_SECONDS = 2;
const LOG_SECONDS = 0.25;
const PROGRESS_BYTES = 16 * 1024;
const BAD_BODY = [400, 413, 422];

export class Lease {
  readonly #interruption = new AbortController();
  readonly #ended = new AbortController();
  readonly #loss = new AbortController();
  readonly #renewing: Promise<void>;
  #unsentProgress: unknown;
  #sendingLog = false;

  /** What is still to be sent of the log, once the handler has written to it. */
  lines: LogLines | undefined;

  /** Tells the handler to stop. */
  readonly signal: AbortSignal = this.#interruption.signal;
  /** Aborted if the job stops being this worker's. */
  readonly lost: AbortSignal = this.#loss.signal;

  constructor(
    private readonly calls: JobCalls,
    private readonly job: Wire["ReservedJob"],
  ) {
    this.#renewing = this.#keepRenewing();
    if (job.timeout_seconds) void this.#watchTimeLimit(job.timeout_seconds);
  }

  report(progress: unknown): void {
    const readable = readableCopy(progress);
    const bytes = Buffer.byteLength(stringify(readable));
    if (bytes > PROGRESS_BYTES) {
      throw new JobgateError("too_large", `Progress may be at most ${PROGRESS_BYTES} bytes of JSON; got ${bytes}.`);
    }
    this.#unsentProgress = readable;
  }

  log(message: unknown, level: unknown): void {
    if (this.#ended.signal.aborted) return;
    this.lines ??= new LogLines();
    this.lines.add(message, level);
    if (!this.#sendingLog) void this.#keepSendingLog(this.lines);
  }

  /** In calls of its own, so that no renewal waits for a log. */
  async #keepSendingLog(lines: LogLines): Promise<void> {
    const { id, lease_token } = this.job;
    const extend = (log: unknown) => this.calls.send(id, "extend", { body: { lease_token, log }, retrySeconds: 0 });
    this.#sendingLog = true;
    while (!lines.isEmpty) {
      await pause(LOG_SECONDS, this.#ended.signal);
      if (this.#ended.signal.aborted || this.lost.aborted) return;
      await lines.sendPage(extend).catch(() => {}); // the next turn tries again
    }
    this.#sendingLog = false;
  }

  /** Resolves once the checkpoints are committed. The call is safe to send again. */
  async save(checkpoints: Record<string, unknown>): Promise<void> {
    const body: Wire["Extend"] = { lease_token: this.job.lease_token, checkpoints };
    try {
      const extended = await this.calls.send<Wire["Extended"]>(this.job.id, "extend", { body });
      if (extended.cancel_requested) this.#interrupt("cancelled", "The job was cancelled.");
    } catch (error) {
      if (!isLeaseGone(error)) throw error;
      this.#lose("lease_lost", "The job no longer belongs to this worker.");
      throw this.signal.reason ?? error;
    }
  }

  suspend(): void {
    this.#interrupt("suspended", "The job is given back, to sleep or to wait for a signal.");
  }

  /** Stops renewing, and sends the last progress. */
  async end(): Promise<void> {
    this.#ended.abort();
    if (this.#unsentProgress !== undefined) await this.#renewing;
    if (this.#unsentProgress !== undefined && !this.lost.aborted) await this.#renew();
  }

  async #keepRenewing(): Promise<void> {
    for (;;) {
      await pause(Math.min(RENEWAL_SECONDS, this.job.lease_seconds / 3), this.#ended.signal);
      if (this.#ended.signal.aborted || this.lost.aborted) return;
      await this.#renew();
    }
  }

  async #renew(withProgress = true): Promise<void> {
    const { id, lease_token, lease_seconds } = this.job;
    const progress = withProgress ? this.#unsentProgress : undefined;
    const body: Wire["Extend"] = { lease_token, lease_seconds, progress };
    // A gateway that hangs must leave time to try another.
    const requestSeconds = Math.min(this.calls.transport.requestSeconds, Math.max(RENEWAL_SECONDS, lease_seconds / 3));
    try {
      const call = { body, requestSeconds, retrySeconds: 0 };
      const extended = await this.calls.send<Wire["Extended"]>(id, "extend", call);
      if (this.#unsentProgress === progress) this.#unsentProgress = undefined;
      if (extended.cancel_requested) this.#interrupt("cancelled", "The job was cancelled.");
    } catch (error) {
      if (progress !== undefined && error instanceof ApiError && BAD_BODY.includes(error.status)) {
        // Progress that is refused must not cost the lease.
        if (this.#unsentProgress === progress) this.#unsentProgress = undefined;
        return this.#renew(false);
      }
      // After any other trouble the next renewal tries again.
      if (isLeaseGone(error)) this.#lose("lease_lost", "The job no longer belongs to this worker.");
    }
  }

  async #watchTimeLimit(seconds: number): Promise<void> {
    await pause(seconds, this.#ended.signal);
    this.#lose("timed_out", `The job has run past its limit of ${seconds} s.`);
  }

  #lose(code: string, message: string): void {
    if (this.#ended.signal.aborted) return;
    this.#interrupt(code, message);
    this.#loss.abort();
  }

  #interrupt(code: string, message: string): void {
    if (!this.#ended.signal.aborted) this.#interruption.abort(new Interrupted(code, message));
  }
}

export function isLeaseGone(error: unknown): boolean {
  return error instanceof ApiError && ["lease_lost", "not_found"].includes(error.code);
}
