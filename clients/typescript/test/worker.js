// The worker that tests/libraries puts through its scenarios. The Python and PHP libraries have the same one.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, defineJob, PermanentFailure, Snooze, WaitTimeout, Worker } from "jobgate";
import { z } from "zod";

const line = z.object({ sku: z.string(), quantity: z.int() });
const placeOrder = defineJob("order.place", {
  version: 2,
  schema: z.object({
    order_id: z.union([z.int(), z.bigint()]),
    speed: z.enum(["standard", "express"]),
    placed_at: z.iso.datetime({ offset: true }).transform((text) => new Date(text)),
    lines: z.array(line),
    discounts: z.record(z.string(), z.number()),
    note: z.string().nullable(),
    route: z.array(z.string()),
  }),
});

const note = (what) => appendFileSync("notes", `${what}\n`);
class Flake extends Error {}

const handlers = {
  async hold(_, context) {
    note("started");
    context.progress({ done: 1 });
    while (!existsSync("proceed")) await sleep(20);
    context.progress({ done: 2 });
    return "held";
  },
  async watch(_, { attempt, signal }) {
    if (attempt > 1) return "second try";
    note("started");
    await sleep(600_000, undefined, { signal }).finally(() => note("interrupted"));
  },
  async report(_, context) {
    context.progress({ name: "Zoë 😀".slice(0, 5) });
    while (!existsSync("proceed")) await sleep(20);
    note("started");
    for (let count = 0; !existsSync("finish"); count++) {
      context.progress(JSON.parse(`${"[".repeat(65)}${count}${"]".repeat(65)}`));
      await sleep(20);
    }
    return "reported";
  },
  async log(_, { attempt, log }) {
    log(`attempt ${attempt}`, "warning");
    if (attempt > 1) return "logged";
    log("Zoë \0 \ud83d", "no such level");
    log("é".repeat(5000), null);
    log(Object.assign(new Flake(), { toString: null }), "debug");
    while (!existsSync("proceed")) await sleep(20);
    log("giving up", "error");
    throw new Flake();
  },
  flood(count, { log }) {
    for (let n = 1; n <= count; n++) log(`${n} `.padEnd(4000, "x"));
    return "flooded";
  },
  async follow(id) {
    const [client, followed] = [new Client(), []];
    for await (const entry of client.history(id, { follow: true })) {
      followed.push(entry.message ?? entry.kind);
      note(entry.kind);
    }
    let read = 0;
    for await (const _ of client.history(id)) read++;
    return { followed, read };
  },
  flaky(_, { attempt }) {
    if (attempt === 1) throw new Flake("secret text");
    return attempt;
  },
  refuse() {
    throw new PermanentFailure("No such customer.", { code: "no_customer" });
  },
  snooze() {
    throw new Snooze(3600, { delayGroup: true });
  },
  echo(payload) {
    note("started");
    return payload;
  },
  async steps(_, context) {
    const names = readFileSync("steps", "utf8").split(" ");
    const results = [];
    for (const name of names) results.push(await context.once(name, () => note(name) ?? [name, new Date(0)]));
    await context.checkpoint("cursor", (context.checkpoints.cursor ?? 0) + 1);
    await context.waitFor("go", 3600);
    return [results.map(([name, at]) => [name, typeof at]), context.checkpoints.cursor];
  },
  async stubborn(_, context) {
    await context.sleep("nap", 3600).catch(() => {});
    await context.once("after", () => note("after")).catch(() => {});
    return "woke";
  },
  async decide(_, context) {
    const answer = await context.waitFor("answer", 3600).catch((error) => error instanceof WaitTimeout && "nobody");
    await context.sleep("think", 60);
    return answer;
  },
  async misuse(how, context) {
    if (how === "twice") for (const _ of [1, 2]) await context.once("same", () => 1);
    if (how === "sleep") await context.once("outer", () => context.sleep("inner", 1));
    if (how === "enqueue") await context.once("outer", () => context.enqueue("echo"));
    if (how === "name") await context.once("a\nb", () => note("ran"));
    if (how === "large") await context.once("large", () => "x".repeat(2 ** 23 + 1));
  },
  async outlive(_, context) {
    await context.once("slow", async () => {
      note("started");
      while (!existsSync("proceed")) await sleep(20);
    });
    note("went-on");
  },
  async together(_, context) {
    const begun = new Set();
    const meet = (name) => async () => {
      note(name);
      for (begun.add(name); begun.size < 2; ) await sleep(5);
      await sleep(50);
      return context.once(`${name}.inner`, () => name);
    };
    return Promise.all([context.once("a", meet("a")), context.once("b", meet("b")), context.sleep("nap", 3600)]);
  },
  "pass.on"(queue, context) {
    context.log("passing on");
    context.enqueue("echo", 1, { queue });
  },
  repeat: (count) => "x".repeat(count),
};

const worker = new Worker({ queues: [process.argv[2]], leaseSeconds: Number(process.argv[3]), handlers });
worker.handle(placeOrder, async (order) => {
  note("started");
  const [queue, ...route] = order.route;
  if (queue) return (await new Client().enqueue(placeOrder, { ...order, route }, { queue })).id;
  return order;
});
await worker.run();
