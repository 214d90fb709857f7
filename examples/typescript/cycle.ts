// A job's whole life through a client generated from the OpenAPI document: `npm install && npm run build && npm start`.
import createClient from "openapi-fetch";
import type { paths } from "./jobgate.js";

const { JOBGATE_URL = "http://127.0.0.1:7470", JOBGATE_KEY } = process.env;
const api = createClient<paths>({
  baseUrl: JOBGATE_URL,
  headers: JOBGATE_KEY ? { Authorization: `Bearer ${JOBGATE_KEY}` } : {},
});

const sent = await api.POST("/v1/jobs", { body: { type: "greeting.send", queue: "typed", payload: { name: "Ada" } } });
if (sent.error) throw new Error(sent.error.detail);

const reserved = await api.POST("/v1/reserve", { body: { queues: ["typed"], wait_seconds: 5 } });
if (reserved.error) throw new Error(reserved.error.detail);

for (const { id, lease_token } of reserved.data.jobs) {
  const params = { path: { id } };
  const extended = await api.POST("/v1/jobs/{id}/extend", { params, body: { lease_token, progress: { done: 1 } } });
  if (extended.data?.cancel_requested) {
    await api.POST("/v1/jobs/{id}/fail", { params, body: { lease_token, error: "Cancelled" } });
  } else {
    await api.POST("/v1/jobs/{id}/ack", { params, body: { lease_token, result: { from: "typescript" } } });
  }
  const finished = await api.GET("/v1/jobs/{id}", { params: { ...params, query: { wait_seconds: 5 } } });
  console.log(finished.data?.state);
}
