// All that a producer or a worker needs: one POST that rides out a gateway's restart.
import { setTimeout as sleep } from "node:timers/promises";

const { JOBGATE_URL = "http://127.0.0.1:7470", JOBGATE_KEY } = process.env;
const headers = { "Content-Type": "application/json", ...(JOBGATE_KEY && { Authorization: `Bearer ${JOBGATE_KEY}` }) };

export async function post(path, body) {
  for (let tries = 1; ; tries++) {
    const reply = await fetch(JOBGATE_URL + path, { method: "POST", headers, body: JSON.stringify(body) }).catch(
      (error) => ({ status: 503, text: async () => String(error.cause ?? error) }),
    );
    if (reply.ok) return reply.json();
    if (reply.status < 500 || tries === 30) throw new Error(await reply.text());
    await sleep(1000);
  }
}
