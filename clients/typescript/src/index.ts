// The public interface. Every other module is internal.
export type { Context, Handler } from "./attempt.js";
export type { BatchHandler, BatchJob, BatchOptions } from "./batch.js";
export { Client, type Reference, type WaitOptions } from "./client.js";
export type { Saved } from "./durable.js";
export * from "./errors.js";
export type { HistoryEntry, Job } from "./fields.js";
export type { Group, GroupLimits, GroupSettings } from "./groups.js";
export type { Enqueued, EnqueueOptions, JobDefinition, Key, NewJob, Schema } from "./jobs.js";
export { defineJob, newJob } from "./jobs.js";
export type { LogLevel } from "./log.js";
export type { ConnectionOptions } from "./transport.js";
export { type RunOptions, Worker, type WorkerOptions } from "./worker.js";
export type { NewStep, Step, Workflow, WorkflowOptions, WorkflowResult } from "./workflows.js";
