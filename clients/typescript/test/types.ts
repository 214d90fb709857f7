// This file is compiled against the installed package, and never run.
import { Client, defineJob, newJob, Worker } from "jobgate";
import { z } from "zod";

const schema = z.object({ to: z.email(), at: z.iso.datetime().transform((text) => new Date(text)) });
const sendEmail = defineJob("email.send", { queue: "mail", schema });
const resize = defineJob<{ width: number }>("image.resize");
const client = new Client();

await client.enqueue(sendEmail, { to: "a@example.com", at: "2030-01-31T09:00:00Z" }, { delaySeconds: 5, group: 1 });
await client.enqueue("anything", [1], { version: 2, runAt: new Date() });
await client.enqueueMany([newJob(resize, { width: 1 }), newJob("anything")]);
// @ts-expect-error: a field is missing
await client.enqueue(sendEmail, { to: "a@example.com" });
// @ts-expect-error: a field has the wrong type
newJob(resize, { width: "1" });
// @ts-expect-error: there is no such option
await client.enqueue("anything", null, { delay_seconds: 5 });

new Worker({
  handlers: { "report.build": async (payload, { attempt, signal }) => [payload.n, attempt, signal.aborted] },
})
  .handle(sendEmail, (email, context) => email.at.getTime() + context.maxAttempts)
  .handleBatch(sendEmail, (jobs) => jobs.map((job) => job.setResult(job.payload.at.getTime())), { maxJobs: 10 })
  // @ts-expect-error: a batch's payloads have types too
  .handleBatch(resize, (jobs) => jobs.map((job) => job.payload.height))
  // @ts-expect-error: the payload has no such field
  .handle(resize, (image) => image.height);

new Worker().handle(resize, async (_, context) => {
  const saved = await context.once("step", async () => ({ at: new Date(), sizes: [1] }));
  const { by } = await context.waitFor<{ by: string }>("approval", 60);
  // @ts-expect-error: a saved date is a string
  saved.at.getTime();
  return [saved.at.toUpperCase(), saved.sizes[0]?.toFixed(), by];
});
