// A worker: `node work.mjs`.
import { post } from "./jobgate.mjs";

function greet({ name }) {
  if (!name) throw Object.assign(new Error("There is nobody to greet."), { code: "no_name", permanent: true });
  return { greeting: `Hello, ${name}!`, from: "node" };
}

let settle; // rides on the next reserve
for (;;) {
  const accepts = [{ type: "greeting.send", versions: [1] }];
  const { jobs } = await post("/v1/reserve", { queues: ["greetings"], accepts, wait_seconds: 20, settle });
  settle = { ack: [], fail: [] };
  for (const { id, lease_token, payload } of jobs) {
    try {
      settle.ack.push({ id, lease_token, result: await greet(payload) });
    } catch ({ code, message, stack, permanent }) {
      settle.fail.push({ id, lease_token, permanent, error: { code, message, trace: stack } });
    }
  }
}
