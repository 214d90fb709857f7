// Defining a kind of job, and describing one job to enqueue.
import { JobgateError } from "./errors.js";
import { type Camel, toSnake, type Wire } from "./fields.js";
import { copy, exactCopy } from "./json.js";

/** The part of the Standard Schema interface that is used here. Zod, Valibot and ArkType all have it. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}
type Validation<Output> = { value: Output; issues?: undefined } | { issues: readonly Issue[] };
type Issue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined };

/** A type and a version. Producers send an `Input`, and handlers get an `Output`. */
export interface JobDefinition<Input = unknown, Output = Input> {
  readonly type: string;
  readonly version: number;
  readonly queue?: string;
  readonly schema?: Schema<Input, Output>;
}

export type Enqueued = Camel<Wire["Enqueued"]>;
export type Key = string | number | bigint;

interface RicherOptions {
  runAt?: Date | string;
  expiresAt?: Date | string;
  idempotencyKey?: Key;
  uniqueKey?: Key;
  group?: Key;
}
/** Every field of an enqueue, in camelCase. */
export type EnqueueOptions = RicherOptions & Omit<Camel<Wire["NewJob"]>, "type" | "payload" | keyof RicherOptions>;

/** A definition and a payload that fits it, or a type's name and any payload; and then the options. */
export type JobArguments<Kind extends string | JobDefinition> =
  Kind extends JobDefinition<infer Input, unknown>
    ? [job: Kind, payload: Input, options?: Omit<EnqueueOptions, "version">]
    : [type: Kind, payload?: unknown, options?: EnqueueOptions];

/** One job of a batch or of a workflow's step. `newJob` makes it. */
export interface NewJob {
  readonly kind: string | JobDefinition;
  readonly payload: unknown;
  readonly options: EnqueueOptions;
}

export function defineJob<Input = unknown, Output = Input>(
  type: string,
  options: { version?: number; queue?: string; schema?: Schema<Input, Output> } = {},
): JobDefinition<Input, Output> {
  return { ...options, type, version: options.version ?? 1 };
}

export function newJob<Kind extends string | JobDefinition>(...job: JobArguments<Kind>): NewJob {
  const [kind, payload, options = {}] = job;
  if (typeof kind !== "string" && (typeof kind?.type !== "string" || "payload" in kind)) {
    throw new JobgateError("invalid_value", "Give a type's name or what defineJob returned, and then the payload.");
  }
  const metadata = options.metadata && (exactCopy(options.metadata) as typeof options.metadata);
  return { kind, payload: exactCopy(payload), options: { ...options, metadata } };
}

/** The job as the gateway takes it. Its payload is checked as a worker will check it. */
export async function toWire({ kind, payload, options }: NewJob): Promise<Wire["NewJob"]> {
  if (!kind) throw new JobgateError("invalid_value", "Make each job of a list with newJob(job, payload, options).");
  const { idempotencyKey, uniqueKey, group } = options;
  const keys = { idempotencyKey: keyText(idempotencyKey), uniqueKey: keyText(uniqueKey), group: keyText(group) };
  const fields = { ...toSnake({ ...options, ...keys }), payload };
  if (typeof kind === "string") return { ...fields, type: kind };
  await validated(kind, copy(payload), (message) => new JobgateError("invalid_payload", message));
  return { queue: kind.queue, ...fields, type: kind.type, version: kind.version };
}

/** Keys are sent as strings, because the gateway refuses the number 0, which may also mean no key. */
export function keyText(key: Key | undefined): string | undefined {
  return typeof key === "number" || typeof key === "bigint" ? String(copy(key)) : key;
}

export async function validated<Output>(
  { schema }: JobDefinition<unknown, Output>,
  payload: unknown,
  misfit: (message: string) => Error,
): Promise<Output> {
  if (!schema) return payload as Output;
  const validation = await schema["~standard"].validate(payload);
  if (!validation.issues) return validation.value;
  throw misfit(validation.issues.slice(0, 10).map(describe).join("; "));
}

function describe({ path = [], message }: Issue): string {
  const names = Array.from(path, (part) => String(typeof part === "object" ? part.key : part));
  return `${["/payload", ...names].join("/")}: ${message}`;
}
