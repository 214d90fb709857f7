// Enqueues a greeting and prints the job's id: `node produce.mjs Ada`.
import { randomUUID } from "node:crypto";
import { post } from "./jobgate.mjs";

const job = await post("/v1/jobs", {
  type: "greeting.send",
  queue: "greetings",
  payload: { name: process.argv[2] },
  idempotency_key: randomUUID(), // so that a resend makes no second job
});
console.log(job.id);
