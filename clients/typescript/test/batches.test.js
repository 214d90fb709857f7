// Batch handlers and probes. tests/libraries runs these as it runs client.test.js.
import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, defineJob, newJob, PermanentFailure, Snooze, Worker } from "jobgate";
import { z } from "zod";

const { CLOSED_URL, HEALTH_PORT } = process.env;
const LONG = 3600; // a batch that waited this out would fail its test
const client = new Client();
const row = defineJob("t", { schema: z.number() });
const workerOf = (queue, options) => new Worker({ queues: [queue], logger: { warn() {} }, ...options });
const rows = (queue, numbers, options) => client.enqueueMany(numbers.map((n) => newJob("t", n, { queue, ...options })));
const handleSignals = false;

async function eventually(check) {
  for (let tries = 0; !(await check()); tries++) {
    assert.ok(tries < 2000, `never true: ${check}`);
    await sleep(30);
  }
}
const reaches = (job, state) => eventually(async () => (await client.get(job)).state === state);
const outcomes = async (jobs) =>
  (await Promise.all(jobs.map((job) => client.get(job)))).map((job) => [job.state, ...job.errors.map((e) => e.code)]);

function recording(queue, options, workerOptions) {
  const batches = [];
  const record = (jobs) => batches.push(jobs.map((job) => job.payload));
  return { batches, worker: workerOf(queue, workerOptions).handleBatch(row, record, options) };
}

async function whileRunning(worker, steps) {
  const run = worker.run({ handleSignals });
  await steps().finally(() => worker.stop());
  await run;
}

describe("batches", { concurrency: true, timeout: 120_000 }, () => {
  test("each job has its own checkpoints, and none can sleep", async () => {
    const jobs = await rows("durable", [1, 2], { maxAttempts: 1 });
    const worker = workerOf("durable").handleBatch(row, async (batch) => {
      for (const job of batch) {
        job.setResult(await job.once("double", () => job.payload * 2));
        if (job.payload === 1) await job.sleep("nap", 1).catch(job.fail);
      }
    });
    await worker.run({ stopWhenEmpty: true, handleSignals });
    assert.deepEqual(await outcomes(jobs), [["failed", "invalid_call"], ["succeeded"]]);
    assert.equal(await client.result(jobs[1]), 4);
  });

  test("each job has an outcome of its own", async () => {
    await client.request("PATCH", "/v1/queues/own", { retry: { initial_seconds: LONG } });
    const jobs = await rows("own", [0, 1, 2, 3, 4, "misfit", 6, 7]);
    const errors = { 1: new RangeError(), 2: new PermanentFailure("", { code: "no" }), 3: new Snooze(LONG) };
    const worker = workerOf("own").handleBatch(row, (batch) => {
      for (const job of batch) {
        job.enqueue("next", job.payload, { queue: "later", priority: job.payload === 7 ? 5000 : 0 });
        job.setResult(job.payload === 4 ? new Map() : job.payload * 10);
        if (job.payload in errors) job.fail(errors[job.payload]);
      }
    });
    assert.equal(await worker.run({ stopWhenEmpty: true, handleSignals }), 2);
    assert.deepEqual(await outcomes(jobs), [
      ["succeeded"],
      ["delayed", "RangeError"],
      ["failed", "no"],
      ["delayed"],
      ["failed", "invalid_result"],
      ["failed", "invalid_payload"],
      ["succeeded"],
      ["failed", "invalid_result"],
    ]);
    assert.equal(await client.result(jobs[6]), 60);
    assert.equal((await client.request("GET", "/v1/jobs?queue=later")).jobs.length, 2);
  });

  test("what the handler throws fails every job that it has not failed itself", async () => {
    const jobs = await rows("throws", [1, 2], { maxAttempts: 1 });
    const worker = workerOf("throws").handleBatch("t", ([first, second]) => {
      first.setResult("rolled back");
      second.fail(new RangeError());
      throw new TypeError();
    });
    await worker.run({ stopWhenEmpty: true, handleSignals });
    assert.deepEqual((await outcomes(jobs)).flat(), ["failed", "TypeError", "failed", "RangeError"]);
  });

  test("a backlog makes full batches, and maxJobs counts jobs", async () => {
    await rows("backlog", [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    const { batches, worker } = recording("backlog", { maxJobs: 3, waitSeconds: LONG });
    assert.equal(await worker.run({ maxJobs: 8, handleSignals }), 8);
    assert.deepEqual(batches.map(String), ["1,2,3", "4,5,6", "7,8"]);
  });

  test("gathering keeps leases, holds up no other job, and ends with the worker", async () => {
    const { batches, worker } = recording("gather", { maxJobs: 3, waitSeconds: LONG }, { leaseSeconds: 3 });
    const [first, cancelled] = await rows("gather", [1, 2]);
    let left;
    worker.handle("single", () => {});
    await whileRunning(worker, async () => {
      await reaches(await client.enqueue("single", null, { queue: "gather" }), "succeeded");
      const { leaseExpiresAt } = await client.get(first);
      await client.cancel(cancelled);
      await reaches(cancelled, "cancelled");
      await eventually(async () => (await client.get(first)).leaseExpiresAt > leaseExpiresAt);
      left = (await rows("gather", [3, 4, 5])).at(-1);
      await reaches(first, "succeeded");
      await reaches(left, "reserved");
    });
    assert.deepEqual([batches, await outcomes([left])], [[[1, 3, 4]], [["ready"]]]);
  });

  for (const [queue, waitSeconds, timeoutSeconds] of [
    ["wait", 0.05],
    ["limit", LONG, 5],
  ]) {
    test(`a batch that is not full starts by its ${queue}`, async () => {
      const { batches, worker } = recording(queue, { waitSeconds });
      const [, last] = await rows(queue, [1, 2], { timeoutSeconds });
      await whileRunning(worker, () => reaches(last, "succeeded"));
      assert.deepEqual(batches, [[1, 2]]);
    });
  }

  test("a batch that finds no place gives back a job before its time limit", async () => {
    const { batches, worker } = recording("crowded", { waitSeconds: LONG });
    const [limited] = await rows("crowded", [1], { timeoutSeconds: 5 });
    await client.enqueue("single", null, { queue: "crowded" });
    worker.handle("single", () => reaches(limited, "ready"));
    await whileRunning(worker, () => reaches(limited, "succeeded"));
    assert.deepEqual([batches, await outcomes([limited])], [[[1]], [["succeeded"]]]);
  });

  test("a cancel of one job costs the others nothing, and that of all stops the handler", async () => {
    const jobs = await rows("cancel", [1, 2, 3]);
    const seen = [];
    const worker = workerOf("cancel", { leaseSeconds: 3 }).handleBatch(row, async (batch, { signal }) => {
      const first = batch.length === 3;
      for (const job of first ? [batch[0]] : batch) await client.cancel(job.id);
      const awaited = first ? batch[0].signal : signal;
      if (!awaited.aborted) await once(awaited, "abort");
      seen.push([signal.aborted, ...batch.map((job) => job.attempt)].join());
      awaited.throwIfAborted();
    });
    await worker.run({ stopWhenEmpty: true, handleSignals });
    assert.deepEqual(seen, ["false,1,1,1", "true,1,1"]);
    for (const job of jobs) await reaches(job, "cancelled");
  });

  test("options that cannot work are refused", () => {
    for (const options of [{ maxJobs: 0 }, { maxJobs: 1001 }, { waitSeconds: Number.NaN }, { waitSeconds: "1" }]) {
      assert.throws(() => recording("q", options), { code: "invalid_setting" });
    }
  });
});

test("a worker is alive throughout, and ready while a gateway answers and it is not stopping", async () => {
  const healthPort = Number(HEALTH_PORT);
  const status = async (path) => (await fetch(`http://127.0.0.1:${healthPort}${path}`).catch(() => {}))?.status;
  const probes = async () => `${await status("/healthz")} ${await status("/readyz")}`;
  const probed = (options, t = () => {}) => workerOf("probes", { healthPort, handlers: { t }, ...options });

  let warned = false;
  await whileRunning(probed({ url: CLOSED_URL, logger: { warn: () => (warned = true) } }), async () => {
    await eventually(() => warned);
    assert.deepEqual([await probes(), await status("/other")], ["200 503", 404]);
    await assert.rejects(probed().run({ handleSignals }), /health port \d+ cannot be opened: EADDRINUSE/);
  });
  const job = await client.enqueue("t", null, { queue: "probes" });
  const worker = probed({}, async () => {
    const working = await probes();
    void worker.stop();
    return [working, await probes()];
  });
  await worker.run({ handleSignals });
  assert.deepEqual(await client.result(job), ["200 200", "200 503"]);
  assert.equal(await status("/healthz"), undefined);
});
