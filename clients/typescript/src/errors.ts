import type { Job, Wire } from "./fields.js";

/** Every error of this library has a `code` that a program can act on. */
export class JobgateError extends Error {
  constructor(
    readonly code: string,
    message: string,
    options?: { cause?: unknown },
  ) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The gateway refused a call. `code` is the code of its problem document. */
export class ApiError extends JobgateError {
  readonly errors: Wire["FieldError"][];
  readonly requestId: string | undefined;

  constructor(
    readonly status: number,
    problem: Pick<Wire["ProblemDocument"], "code" | "detail"> & Partial<Wire["ProblemDocument"]>,
  ) {
    super(problem.code, problem.detail);
    this.errors = problem.errors ?? [];
    this.requestId = problem.request_id;
  }
}

/** No connection could be made, so nothing was sent. */
export class Unreachable extends JobgateError {}

/** A call got no clear answer, and may have taken effect. An enqueue can be sent again with `idempotencyKey`. */
export class OutcomeUnknown extends JobgateError {
  idempotencyKey?: string;
}

/** The job whose result was wanted has failed or was cancelled. `code` is that of its last error, or `cancelled`. */
export class JobFailed extends JobgateError {
  constructor(readonly job: Job) {
    const last = job.state === "failed" ? job.errors.at(-1) : undefined;
    super(last?.code ?? job.state, `Job ${job.id} ended as ${job.state}. ${last?.message ?? ""}`.trim());
  }
}

/** What was waited for is not finished yet. Or, in a handler, the signal did not come in time. */
export class WaitTimeout extends JobgateError {}

/** Thrown by a handler, it fails the job for good, whatever attempts remain. */
export class PermanentFailure extends JobgateError {
  constructor(message: string, options: { code?: string; cause?: unknown } = {}) {
    super(options.code ?? "permanent_failure", message, options);
  }
}

/** Thrown by a handler, it runs the job again later without using an attempt. `delayGroup` makes its group wait too. */
export class Snooze extends JobgateError {
  readonly delayGroup: boolean;

  constructor(
    readonly seconds: number,
    options: { delayGroup?: boolean } = {},
  ) {
    super("snoozed", `The job is to run again in ${seconds} s.`);
    if (!(Number.isFinite(seconds) && seconds >= 0)) throw new RangeError(`Cannot snooze for ${seconds} seconds.`);
    this.delayGroup = options.delayGroup ?? false;
  }
}

/** The reason of a handler's aborted signal. Its `code` is `cancelled`, `timed_out`, `suspended` or `lease_lost`. */
export class Interrupted extends JobgateError {}
