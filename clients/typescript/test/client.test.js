// tests/libraries runs these in a project that has the package installed, with a real gateway in the environment.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, defineJob, newJob, PermanentFailure, Worker } from "jobgate";
import { z } from "zod";

const { JOBGATE_URL, CLOSED_URL, LOSES_FIRST_REPLY_URL, LOSES_EVERY_REPLY_URL } = process.env;
const client = new Client();
const logger = { warn() {} };
const count = async (queue) => (await client.request("GET", `/v1/jobs?queue=${queue}`)).jobs.length;
const drain = (queue, handler, options) =>
  new Worker({ queues: [queue], handlers: { t: handler }, logger, ...options }).run({ stopWhenEmpty: true });

test("a group gets limits of its own, and a pause that keeps them", async () => {
  await client.request("PATCH", "/v1/queues/plans", { group_running: 1 });
  const [name, groupRateLimit] = ["acme/東京", { jobs: 600, perSeconds: 60 }];
  await client.setGroup("plans", name, { groupRateLimit });
  assert.equal((await client.pauseGroup("plans", name)).heldBy, "paused");
  assert.equal((await client.resumeGroup("plans", name)).paused, false);
  const { inForce } = await client.getGroup("plans", name);
  assert.deepEqual(inForce, { groupRunning: 1, groupConcurrency: null, groupRateLimit });
  assert.equal((await client.setGroup("plans", name)).groupRateLimit, null);
  await assert.rejects(client.pauseGroup("plans", ".."), { code: "invalid_value" });
});

test("options reach the gateway, and the number 0 is a key like any other", async () => {
  await client.request("PATCH", "/v1/queues/options", { group_concurrency: 1 });
  const runAt = new Date("2035-01-31T09:00:00Z");
  const options = { queue: "options", version: 3, priority: 5, runAt, maxAttempts: 2, uniqueKey: 0, group: 7n };
  assert.equal((await client.get(await client.enqueue("t", null, { queue: "costs", cost: 9 }))).cost, 9);
  const sent = await client.enqueue("t", { userId: 1 }, { ...options, metadata: { batchId: "b" } });
  const job = await client.get(sent);
  assert.deepEqual(
    [job.version, job.priority, new Date(job.runAt), job.maxAttempts, job.uniqueKey, job.group],
    [3, 5, runAt, 2, "0", "7"],
  );
  assert.deepEqual([job.payload, job.metadata], [{ userId: 1 }, { batchId: "b" }]);
  assert.equal((await client.enqueue("t", null, options)).duplicate, true);
  await assert.rejects(client.wait(sent, { timeoutSeconds: 0.05 }), { name: "WaitTimeout" });
  assert.equal((await client.cancel(sent.id)).state, "cancelled");
  await assert.rejects(client.result(sent), { name: "JobFailed", code: "cancelled" });
});

test("a refusal carries the problem's code and pointer", async () => {
  const error = await client.enqueueMany([newJob("t"), newJob("t", 1, { priority: 5000 })]).catch((error) => error);
  assert.deepEqual([error.status, error.code, error.errors[0].pointer], [422, "invalid_request", "/jobs/1/priority"]);
  await assert.rejects(client.enqueue("t", 1, { dealySeconds: 1 }), { code: "invalid_request" });
  for (const id of ["../queues", "a?b", ""]) await assert.rejects(client.get(id), { name: "ApiError" });
});

test("a lost reply makes no second job", async () => {
  const lossy = new Client({ url: `${CLOSED_URL}, ${LOSES_FIRST_REPLY_URL}/` });
  assert.equal((await lossy.enqueue("t", 1, { queue: "lost" })).duplicate, true);
  const batch = await lossy.enqueueMany([1, 2].map((n) => newJob("t", n, { queue: "lost" })));
  assert.deepEqual([batch[0].duplicate, batch[1].duplicate, await count("lost")], [true, true, 3]);
});

test("an unknown outcome gives the key with which to send the job again", async () => {
  const deaf = new Client({ url: LOSES_EVERY_REPLY_URL, retrySeconds: 0 });
  const { name, idempotencyKey } = await deaf.enqueue("t", 1, { queue: "unknown" }).catch((error) => error);
  assert.equal(name, "OutcomeUnknown");
  assert.equal((await client.enqueue("t", 1, { queue: "unknown", idempotencyKey })).duplicate, true);
  const patient = new Client({ url: LOSES_EVERY_REPLY_URL });
  await assert.rejects(patient.request("POST", "/v1/jobs", { type: "t", queue: "unknown" }), { name });
  assert.equal(await count("unknown"), 2);
});

test("a wrong setting is named", async () => {
  await assert.rejects(new Client({ url: CLOSED_URL, retrySeconds: 0 }).enqueue("t"), { code: "unreachable" });
  await assert.rejects(
    drain("q", () => {}, { url: CLOSED_URL, retrySeconds: 0 }),
    { code: "unreachable" },
  );
  await assert.rejects(
    drain("q", () => {}, { url: `${JOBGATE_URL}/wrong` }),
    { code: "not_found" },
  );
  assert.throws(() => new Client({ url: "localhost:7470" }), /JOBGATE_URL/);
  assert.throws(() => new Client({ key: "a\r\nb: c" }), /JOBGATE_KEY/);
  assert.throws(() => new Worker({ concurrency: 0 }), /concurrency/);
  assert.throws(() => new Worker({ handlers: { t() {} } }).handle("t", () => {}), /already/);
  await assert.rejects(new Worker().run(), /no handlers/);
  assert.throws(() => new Worker({ handlers: { async *t() {} } }), /generator/);
  for (const requestSeconds of [0, Infinity, "5"])
    assert.throws(() => new Client({ requestSeconds }), /requestSeconds/);
  assert.throws(() => new Client({ retrySeconds: Number.NaN }), /retrySeconds/);
  await assert.rejects(client.request("GET", "v1/queues"), { code: "invalid_value", message: /slash/ });
});

test("a job in the gateway's own shape is refused, and not sent without its payload", async () => {
  const job = { type: "t", payload: 1, queue: "shape" };
  await assert.rejects(client.enqueue(job), { code: "invalid_value", message: /defineJob/ });
  await assert.rejects(client.enqueue({ type: "t", version: 1, payload: 1 }), { code: "invalid_value" });
  await assert.rejects(client.enqueueMany([job]), { code: "invalid_value", message: /newJob/ });
});

test("large integers arrive exactly, and what JSON would change is refused", async () => {
  const exact = { big: [2n ** 53n, -(10n ** 30n)], safe: 2 ** 53 - 1, real: [0.1234567890123456, 1e300] };
  const payload = { ...exact, text: '\\" 12345678901234567890 \\', escapes: '"'.repeat(400_000) };
  const sent = await client.enqueue("t", payload, { queue: "numbers" });
  await drain("numbers", (received) => received);
  assert.deepEqual(await client.result(sent), payload);
  const iterables = [new Map(), new Set(), new URLSearchParams("a=1"), [1].values(), (async function* () {})()];
  for (const id of [2 ** 53, Number.NaN, Infinity, new Date(Number.NaN), () => {}, ...iterables]) {
    await assert.rejects(client.enqueue("t", { id }), { code: "invalid_value", message: /"id"/ });
  }
});

test("a payload or metadata that would not arrive as it was sent is refused", async () => {
  class Money {
    #cents = 500;
    get cents() {
      return this.#cents;
    }
  }
  const objects = [Buffer.from("a"), new Money(), new Error("no"), new URL("http://a.example"), { toJSON: () => 1 }];
  const arrays = [[undefined], Array(1), "a".match(/a/)];
  for (const id of [...objects, ...arrays, { [Symbol("s")]: 1 }, Object(1)]) {
    await assert.rejects(client.enqueue("t", { id }), { code: "invalid_value", message: /"id"/ });
    await assert.rejects(client.enqueue("t", 1, { metadata: { id } }), { code: "invalid_value", message: /"id"/ });
  }
  const bare = Object.assign(Object.create(null), { zero: -0, absent: undefined });
  const sent = await client.enqueue("t", bare, { queue: "plain", priority: -0 });
  assert.deepEqual((await client.get(sent)).payload, { zero: -0 });
});

test("a definition routes its job, checks it before it is sent, and chooses its handler", async () => {
  const schema = z.object({ at: z.coerce.date() });
  const remind = defineJob("remind", { version: 2, queue: "typed", schema });
  await assert.rejects(client.enqueue(remind, { at: "never" }), { code: "invalid_payload", message: /^\/payload\/at/ });
  const sent = await client.enqueueMany([newJob(remind, { at: new Date(5) }), newJob("remind", 0, { queue: "typed" })]);
  const worker = new Worker().handle(remind, ({ at }) => at.getTime()).handle("remind", (_, { version }) => -version);
  assert.equal(await worker.run({ maxJobs: 2 }), 2);
  assert.deepEqual(await Promise.all(sent.map((job) => client.result(job))), [5, -1]);
});

test("whatever a handler throws or returns, its job is settled", async () => {
  const circle = {};
  circle.circle = circle;
  const ends = [
    ["error", () => Promise.reject(null)],
    ["error", () => Promise.reject(Object.create(null))],
    ["TypeError", () => null.field],
    ["permanent_failure", () => Promise.reject(new PermanentFailure("half a pair: \ud83d"))],
    ["half\ufffd", () => Promise.reject(new PermanentFailure("No.", { code: "half\ude00" }))],
    ["Error", () => Promise.reject(new Error(`cut inside a pair: ${"😀".repeat(20_000)}`))],
    ["error", () => Promise.reject("\ud83d")],
    ["invalid_result", () => "\ud83d"],
    ["invalid_result", () => circle],
    ["invalid_result", () => Buffer.from("a")],
    ["invalid_result", (context) => context.enqueue("t", null, { priority: 5000 })],
    ["too_large", (context) => context.progress("x".repeat(20_000))],
  ];
  const sent = await client.enqueueMany(ends.map((_, n) => newJob("t", n, { queue: "ends", maxAttempts: 1 })));
  assert.equal(await drain("ends", (n, context) => ends[n][1](context)), 0);
  for (const [n, [code]] of ends.entries()) await assert.rejects(client.result(sent[n]), { name: "JobFailed", code });
});

test("a worker holds no more jobs than its concurrency, and stop() waits for them", async () => {
  await client.enqueueMany([1, 2, 3, 4, 5].map((n) => newJob("t", n, { queue: "busy" })));
  const releases = [];
  let full;
  const handler = () => new Promise((release) => releases.push(release) === 3 && full());
  const worker = new Worker({ queues: ["busy"], concurrency: 3, handlers: { t: handler } });
  const run = worker.run();
  await new Promise((resolve) => {
    full = resolve;
  });
  const stopped = worker.stop();
  for (const release of releases) release();
  await stopped;
  const { counts } = await client.request("GET", "/v1/queues/busy?fresh=true");
  assert.deepEqual([await run, counts.succeeded, counts.ready, process.listenerCount("SIGTERM")], [3, 3, 2, 0]);
});

test("a key is held after its job has finished", async () => {
  const once = { queue: "held", uniqueKey: "event", uniqueForSeconds: 600 };
  await client.cancel(await client.enqueue("t", 1, once));
  assert.equal((await client.enqueue("t", 2, once)).duplicate, true);
});

test("a repeat replaces a waiting job", async () => {
  const debounce = { uniqueKey: "k", onDuplicate: "replace", delaySeconds: 600, maxDelaySeconds: 900 };
  const first = await client.enqueue("t", 1, debounce);
  assert.equal((await client.enqueue("t", 2, debounce)).replaced, true);
  assert.equal((await client.get(first)).payload, 2);
});

test("a workflow grows from a producer and from a handler", async () => {
  const queue = "workflow";
  const job = (type, number) => newJob(type, number, { queue });
  const steps = {
    split_file: { jobs: [job("split", 2)] },
    rows: { after: ["split_file"], open: true, openSeconds: 600 },
    sum: { after: ["rows"], jobs: [job("sum")] },
    alert: { after: ["rows"], when: "failed", allowsRetry: true, jobs: [job("alert")] },
  };
  const workflow = await new Client({ url: LOSES_FIRST_REPLY_URL }).submitWorkflow(steps, { name: "import" });
  assert.equal((await client.request("GET", "/v1/workflows?name=import")).workflows.length, 1);
  assert.equal(workflow.steps.alert.allowsRetry, true);
  await client.addToStep(workflow, "rows", [job("row", 10)]);
  assert.equal((await client.closeStep(workflow, "rows")).steps.rows.open, false);
  const handlers = {
    split: (number, context) => context.addToStep("rows", [job("row", number)]),
    row: (number) => number * 2,
    async sum(_, context) {
      context.enqueue("afterwards", null, { queue });
      let sum = 0;
      for await (const { result } of client.workflowResults(context.workflow.id, "rows")) sum += result;
      return sum;
    },
    afterwards() {},
  };
  assert.equal(await new Worker({ queues: [queue], concurrency: 2, handlers }).run({ maxJobs: 5 }), 5);
  const finished = await client.waitForWorkflow(workflow, { timeoutSeconds: 60 });
  assert.deepEqual([finished.steps.split_file.state, finished.steps.alert.errorCode], ["succeeded", "not_needed"]);
  assert.equal(await client.result(workflow.steps.sum.jobIds[0]), 24);
});

test("a workflow's results are read past the first page", async () => {
  const workflow = await client.submitWorkflow({ all: { jobs: Array(101).fill(newJob("t")) } });
  await client.cancelWorkflow(workflow);
  assert.equal((await client.getWorkflow(workflow.id)).state, "cancelled");
  const ids = new Set();
  for await (const { id } of client.workflowResults(workflow)) ids.add(id);
  assert.equal(ids.size, 101);
});

test("a handler that ignores its time limit loses its place", async () => {
  const hung = newJob("t", "hang", { queue: "hung", timeoutSeconds: 0.1, maxAttempts: 1 });
  const [sent] = await client.enqueueMany([hung, newJob("t", "return", { queue: "hung" })]);
  assert.equal(await drain("hung", (what) => what === "hang" && new Promise(() => {})), 1);
  await assert.rejects(client.result(sent), { code: "timed_out" });
});
