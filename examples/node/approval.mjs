// A durable job: pay for three drafts once, wait for a person, sleep a day, and send. `node approval.mjs`
import { setTimeout as pause } from "node:timers/promises";
import { WaitTimeout, Worker } from "jobgate";

const DAY = 86400;

/** Stands for a slow call that costs money. Given the same key, a real service does not charge again. */
async function callService(action, idempotencyKey) {
  console.log(idempotencyKey);
  await pause(300);
  return `${action} done`;
}

async function publish(topic, context) {
  let text = topic;
  for (const step of ["outline", "draft", "polish"]) {
    text += `, ${await context.once(step, () => callService(step, `${context.id}:${step}`))}`;
  }
  let approval;
  try {
    approval = await context.waitFor("approval", 3 * DAY);
  } catch (error) {
    if (error instanceof WaitTimeout) return { sent: false };
    throw error;
  }
  await context.sleep("embargo", DAY);
  await context.once("send", () => callService("send", `${context.id}:send`));
  return { sent: true, text, approved_by: approval.by };
}

await new Worker({ queues: ["articles"], handlers: { "article.publish": publish } }).run();
