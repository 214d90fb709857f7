import { randomUUID } from "node:crypto";
import { checkedName } from "./durable.js";
import { JobFailed, JobgateError, OutcomeUnknown, WaitTimeout } from "./errors.js";
import { type HistoryEntry, type Job, toCamel, toSnake, type Wire } from "./fields.js";
import { type Group, type GroupSettings, groupFromWire, groupPath, settingsToWire } from "./groups.js";
import {
  type Enqueued,
  type JobArguments,
  type JobDefinition,
  type Key,
  keyText,
  type NewJob,
  newJob,
  toWire,
} from "./jobs.js";
import { type Call, type ConnectionOptions, now, pathOf, Transport } from "./transport.js";
import {
  type NewStep,
  stepsToWire,
  type Workflow,
  type WorkflowOptions,
  type WorkflowResult,
  workflowFromWire,
} from "./workflows.js";

/** An id, or anything that has one, such as what an enqueue returned. */
export type Reference = string | { readonly id: string };

export interface WaitOptions {
  /** By default there is no limit. */
  timeoutSeconds?: number;
}

const POLL_SECONDS = 20;
const FINISHED = ["succeeded", "failed", "cancelled"];

/** A producer. It needs no closing, and any number of calls may share it. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ConnectionOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Resolves once the job is stored. A retry after a lost reply makes no second job. */
  async enqueue<Kind extends string | JobDefinition>(...job: JobArguments<Kind>): Promise<Enqueued> {
    const fields = await toWire(newJob<Kind>(...job));
    const key = fields.idempotency_key || randomUUID();
    const body = { ...fields, idempotency_key: key };
    return toCamel(await this.#postOnce<Wire["Enqueued"]>("/v1/jobs", key, { body }));
  }

  /** Stores up to 1,000 jobs, all or none. */
  async enqueueMany(jobs: Iterable<NewJob>, options: { idempotencyKey?: Key } = {}): Promise<Enqueued[]> {
    return this.#postBatch("/v1/jobs/batch", jobs, options.idempotencyKey);
  }

  async get(job: Reference): Promise<Job> {
    return toCamel(await this.#transport.send<Wire["Job"]>("GET", pathOf("jobs", idOf(job))));
  }

  /** Resolves to the job once it has succeeded, failed or been cancelled. */
  async wait(job: Reference, options: WaitOptions = {}): Promise<Job> {
    return toCamel(await this.#waitFor<Wire["Job"]>(pathOf("jobs", idOf(job)), options));
  }

  /** Waits for the job's result. Throws `JobFailed` if the job fails or is cancelled. */
  async result(job: Reference, options: WaitOptions = {}): Promise<unknown> {
    const finished = await this.wait(job, options);
    if (finished.state !== "succeeded") throw new JobFailed(finished);
    return finished.result;
  }

  /** Yields the job's entries, oldest first. With `follow`, it goes on until the job has finished. */
  async *history(job: Reference, options: WaitOptions & { follow?: boolean } = {}): AsyncGenerator<HistoryEntry> {
    const deadline = now() + (options.timeoutSeconds ?? Infinity);
    const query = new URLSearchParams();
    for (;;) {
      const waitSeconds = options.follow ? Math.max(0, Math.min(POLL_SECONDS, deadline - now())) : 0;
      query.set("wait_seconds", waitSeconds.toFixed(3));
      const path = `${pathOf("jobs", idOf(job), "history")}?${query}`;
      const page = await this.#transport.send<Wire["History"]>("GET", path, { waitSeconds });
      yield* page.entries.map(toCamel);
      if (page.finished || (!options.follow && page.entries.length === 0)) return;
      if (options.follow && now() >= deadline) {
        throw new WaitTimeout("wait_timeout", `${idOf(job)} has not finished after ${options.timeoutSeconds} s.`);
      }
      query.set("cursor", page.next_cursor);
    }
  }

  /** Cancels a waiting job at once, and asks a running one to stop. */
  async cancel(job: Reference): Promise<Job> {
    return toCamel(await this.#transport.send<Wire["Job"]>("POST", pathOf("jobs", idOf(job), "cancel")));
  }

  /** Ends the job's `waitFor(name)`, now or when it gets there. The first value for a name stands. */
  async signal(job: Reference, name: string, value?: unknown): Promise<Wire["Signalled"]> {
    const path = pathOf("jobs", idOf(job), "signals", checkedName(name));
    return this.#transport.send("POST", path, { body: { value } });
  }

  /** Stores a workflow, whole or not at all. Its steps are given by name. */
  async submitWorkflow(steps: Record<string, NewStep>, options: WorkflowOptions = {}): Promise<Workflow> {
    const key = keyText(options.idempotencyKey) || randomUUID();
    const body = { ...toSnake(options), idempotency_key: key, steps: await stepsToWire(steps) };
    return workflowFromWire(await this.#postOnce("/v1/workflows", key, { body }));
  }

  /** Adds up to 1,000 jobs to a step that is open. */
  async addToStep(
    workflow: Reference,
    step: string,
    jobs: Iterable<NewJob>,
    options: { idempotencyKey?: Key } = {},
  ): Promise<Enqueued[]> {
    return this.#postBatch(workflowPath(workflow, "steps", step, "jobs"), jobs, options.idempotencyKey);
  }

  /** Says that an open step has all of its jobs, so that it can end. */
  async closeStep(workflow: Reference, step: string): Promise<Workflow> {
    return workflowFromWire(await this.#transport.send("POST", workflowPath(workflow, "steps", step, "close")));
  }

  async getWorkflow(workflow: Reference): Promise<Workflow> {
    return workflowFromWire(await this.#transport.send("GET", workflowPath(workflow)));
  }

  /** Resolves to the workflow once it has succeeded, failed or been cancelled. */
  async waitForWorkflow(workflow: Reference, options: WaitOptions = {}): Promise<Workflow> {
    return workflowFromWire(await this.#waitFor<Wire["Workflow"]>(workflowPath(workflow), options));
  }

  /** Yields the state and the result of each job, of one step or of all. It reads a page at a time. */
  async *workflowResults(workflow: Reference, step?: string): AsyncGenerator<WorkflowResult> {
    const query = new URLSearchParams(step === undefined ? {} : { step });
    for (;;) {
      const page = await this.#transport.send<Wire["WorkflowResults"]>(
        "GET",
        `${workflowPath(workflow, "results")}?${query}`,
      );
      yield* page.results.map(toCamel);
      if (page.next_cursor === null) return;
      query.set("cursor", page.next_cursor);
    }
  }

  async cancelWorkflow(workflow: Reference): Promise<Workflow> {
    return workflowFromWire(await this.#transport.send("POST", workflowPath(workflow, "cancel")));
  }

  /** A group's settings and counts, and what holds it back. */
  async getGroup(queue: string, group: Key): Promise<Group> {
    return groupFromWire(await this.#transport.send("GET", groupPath(queue, group)));
  }

  /** Replaces a group's own limits. With none, it goes back to the queue's. */
  async setGroup(queue: string, group: Key, settings: GroupSettings = {}): Promise<Group> {
    const body = settingsToWire(settings);
    return groupFromWire(await this.#transport.send("PUT", groupPath(queue, group), { body }));
  }

  async pauseGroup(queue: string, group: Key): Promise<Group> {
    return groupFromWire(await this.#transport.send("POST", groupPath(queue, group, "pause")));
  }

  async resumeGroup(queue: string, group: Key): Promise<Group> {
    return groupFromWire(await this.#transport.send("POST", groupPath(queue, group, "resume")));
  }

  /** Calls any other route, with the gateway's own field names. A POST that may have arrived is not sent again. */
  async request<Answer = unknown>(method: string, path: string, body?: unknown): Promise<Answer> {
    if (!path.startsWith("/")) {
      throw new JobgateError("invalid_value", "A path must start with a slash, as in /v1/queues.");
    }
    return this.#transport.send(method, path, { body, repeatable: method.toUpperCase() !== "POST" });
  }

  async #postBatch(path: string, jobs: Iterable<NewJob>, givenKey: Key | undefined): Promise<Enqueued[]> {
    const key = keyText(givenKey) || randomUUID();
    if (/[^ -~]/.test(key)) {
      throw new JobgateError("invalid_value", "A batch's idempotencyKey may hold only printable ASCII.");
    }
    const body = { jobs: await Promise.all(Array.from(jobs, toWire)) };
    if (body.jobs.length === 0) return [];
    const headers = { "Idempotency-Key": JSON.stringify(key) }; // quoted, so that spaces at its ends count
    return (await this.#postOnce<Wire["EnqueuedBatch"]>(path, key, { body, headers })).jobs.map(toCamel);
  }

  /** Sends a call that carries this idempotency key, and tells the caller the key if the outcome is unknown. */
  async #postOnce<Answer>(path: string, key: string, call: Call): Promise<Answer> {
    try {
      return await this.#transport.send("POST", path, call);
    } catch (error) {
      if (error instanceof OutcomeUnknown) error.idempotencyKey = key;
      throw error;
    }
  }

  async #waitFor<Thing extends { id: string; state: string }>(path: string, options: WaitOptions): Promise<Thing> {
    const deadline = now() + (options.timeoutSeconds ?? Infinity);
    for (;;) {
      const waitSeconds = Math.max(0, Math.min(POLL_SECONDS, deadline - now()));
      const query = `?wait_seconds=${waitSeconds.toFixed(3)}`;
      const found = await this.#transport.send<Thing>("GET", path + query, { waitSeconds });
      if (FINISHED.includes(found.state)) return found;
      if (now() >= deadline) {
        throw new WaitTimeout("wait_timeout", `${found.id} is still ${found.state} after ${options.timeoutSeconds} s.`);
      }
    }
  }
}

function workflowPath(workflow: Reference, ...rest: string[]): string {
  return pathOf("workflows", idOf(workflow), ...rest);
}

function idOf(reference: Reference): string {
  return typeof reference === "string" ? reference : reference.id;
}
