import { types } from "node:util";
import type { Handler } from "./attempt.js";
import type { BatchHandler, Batching, BatchOptions } from "./batch.js";
import { JobgateError, PermanentFailure } from "./errors.js";
import type { Wire } from "./fields.js";
import { type JobDefinition, validated } from "./jobs.js";
import { Run } from "./run.js";
import { stopOnSignals } from "./signals.js";
import { type ConnectionOptions, Transport } from "./transport.js";

// biome-ignore lint/suspicious/noExplicitAny: a handler by name says for itself what it expects, as after JSON.parse.
type Plain = any;
type PlainHandler = Handler<Plain>;

export interface WorkerOptions extends ConnectionOptions {
  /** Handlers by the name of a type. Each gets plain data, of every version. */
  handlers?: Record<string, PlainHandler>;
  /** Served in the order given. By default the queues of the jobs' definitions, or else `default`. */
  queues?: readonly string[];
  /** How many jobs may run at once. By default 1. */
  concurrency?: number;
  /** By default the queue's. Leases are renewed, so this only says how soon a dead worker's jobs come back. */
  leaseSeconds?: number;
  /** The worker's name in the topology. By default the host's name with a random ending. */
  id?: string;
  /** Serves `/healthz` and `/readyz` on this port, on every interface, while the worker runs. */
  healthPort?: number;
  /** By default `console`. */
  logger?: { warn(message: string): void };
}

export interface RunOptions {
  /** Stop after this many jobs. */
  maxJobs?: number;
  /** Stop when no job is ready or running here. */
  stopWhenEmpty?: boolean;
  /** Pass false if the application handles SIGTERM and SIGINT, and calls `stop` itself. */
  handleSignals?: boolean;
}

const EVERY_VERSION = "every";
const MOST_JOBS = 1000;
const MOST_WAIT_SECONDS = 3600;

/** Reserves the jobs that it has handlers for, keeps their leases, and settles each when its handler ends. */
export class Worker {
  readonly #options: WorkerOptions;
  readonly #transport: Transport;
  readonly #handlers = new Map<string, Map<number | typeof EVERY_VERSION, Handler<unknown> | Batching>>();
  readonly #declaredQueues = new Set<string>();
  #current: { run: Run; done: Promise<number> } | undefined;

  constructor(options: WorkerOptions = {}) {
    checkCount("concurrency", options.concurrency, MOST_JOBS);
    checkCount("healthPort", options.healthPort, 65_535);
    this.#options = options;
    this.#transport = new Transport(options);
    for (const [type, handler] of Object.entries(options.handlers ?? {})) this.handle(type, handler);
  }

  /** Adds a handler. With a definition, a payload that does not fit its schema fails for good before the handler runs. */
  handle<Payload>(job: JobDefinition<unknown, Payload>, handler: Handler<Payload>): this;
  handle(type: string, handler: PlainHandler): this;
  handle(kind: string | JobDefinition, handler: Handler<unknown>): this {
    return this.#add(kind, handler, typeof kind === "string" ? handler : validating(kind, handler));
  }

  /** Adds a handler that takes up to `maxJobs` jobs of a type at once, gathered for up to `waitSeconds`. */
  handleBatch<Payload>(
    job: JobDefinition<unknown, Payload>,
    handler: BatchHandler<Payload>,
    options?: BatchOptions,
  ): this;
  handleBatch(type: string, handler: BatchHandler<Plain>, options?: BatchOptions): this;
  handleBatch(kind: string | JobDefinition, handler: BatchHandler<unknown>, options: BatchOptions = {}): this {
    const { maxJobs = 100, waitSeconds = 1 } = options;
    checkCount("A batch's maxJobs", maxJobs, MOST_JOBS);
    if (!(typeof waitSeconds === "number" && waitSeconds >= 0 && waitSeconds <= MOST_WAIT_SECONDS)) {
      throw invalidSetting(
        `A batch's waitSeconds must be a number from 0 to ${MOST_WAIT_SECONDS}; got ${waitSeconds}.`,
      );
    }
    const parse = (payload: unknown) => (typeof kind === "string" ? payload : validated(kind, payload, misfit));
    return this.#add(kind, handler, { maxJobs, waitSeconds, parse, handler });
  }

  #add(kind: string | JobDefinition, handler: unknown, handling: Handler<unknown> | Batching): this {
    const named = typeof kind === "string";
    const [type, version] = named ? ([kind, EVERY_VERSION] as const) : [kind.type, kind.version];
    const versions = this.#handlers.get(type) ?? new Map();
    if (typeof handler !== "function") throw invalidSetting(`The handler of ${type} is not a function.`);
    if (types.isGeneratorFunction(handler)) {
      throw invalidSetting(`The handler of ${type} is a generator, so calling it would run nothing.`);
    }
    if (versions.has(version)) throw invalidSetting(`${type} (version: ${version}) has a handler already.`);
    this.#handlers.set(type, versions.set(version, handling));
    this.#declaredQueues.add((named ? undefined : kind.queue) ?? "default");
    return this;
  }

  /** Works until it is stopped, and resolves to the number of jobs that succeeded. */
  async run({ maxJobs, stopWhenEmpty = false, handleSignals = true }: RunOptions = {}): Promise<number> {
    checkCount("maxJobs", maxJobs, Number.MAX_SAFE_INTEGER);
    if (this.#handlers.size === 0) throw invalidSetting("This worker has no handlers.");
    if (this.#current) throw invalidSetting("This worker is running already.");
    const { id, queues, concurrency = 1, leaseSeconds, healthPort, logger = console } = this.#options;
    const run = new Run(this.#transport, {
      id,
      queues: [queues ?? [...this.#declaredQueues]].flat(),
      accepts: this.#accepts(),
      concurrency,
      leaseSeconds,
      maxJobs: maxJobs ?? Infinity,
      stopWhenEmpty,
      healthPort,
      handlerFor: (job) => this.#handlerFor(job),
      warn: (message) => logger.warn(`jobgate: ${message}`),
    });
    const stopListening = handleSignals ? stopOnSignals(() => run.stop()) : undefined;
    this.#current = { run, done: run.untilDone() };
    try {
      return await this.#current.done;
    } finally {
      stopListening?.();
      this.#current = undefined;
    }
  }

  /** Stops reserving, and resolves once the running jobs are settled. So a handler may call it, but not await it. */
  async stop(): Promise<void> {
    this.#current?.run.stop();
    await this.#current?.done.catch(() => {}); // `run` reports the error
  }

  #accepts(): Wire["Accept"][] {
    return Array.from(this.#handlers, ([type, versions]) =>
      versions.has(EVERY_VERSION) ? { type } : { type, versions: [...versions.keys()] as number[] },
    );
  }

  #handlerFor({ type, version }: Wire["ReservedJob"]): Handler<unknown> | Batching {
    const versions = this.#handlers.get(type);
    const missing = () => {
      throw new JobgateError("no_handler", `This worker has no handler for ${type} version ${version}.`);
    };
    return versions?.get(version) ?? versions?.get(EVERY_VERSION) ?? missing;
  }
}

function validating(definition: JobDefinition, handler: Handler<unknown>): Handler<unknown> {
  return async (payload, context) => handler(await validated(definition, payload, misfit), context);
}

function misfit(message: string): Error {
  return new PermanentFailure(message, { code: "invalid_payload" });
}

function checkCount(name: string, count: number | undefined, most: number): void {
  if (count !== undefined && !(Number.isInteger(count) && count >= 1 && count <= most)) {
    throw invalidSetting(`${name} must be an integer from 1 to ${most}; got ${count}.`);
  }
}

function invalidSetting(message: string): JobgateError {
  return new JobgateError("invalid_setting", message);
}
