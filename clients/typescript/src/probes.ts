// A worker's /healthz and /readyz. They are served on its event loop, so any answer shows that the loop turns.
import { once } from "node:events";
import { createServer } from "node:http";
import { JobgateError } from "./errors.js";

/** Listens on every interface, since a probe comes from outside the container. Resolves to a function that closes. */
export async function serveProbes(port: number, isReady: () => boolean): Promise<() => void> {
  const answerTo = (path: string | undefined): [number, string] => {
    if (path === "/healthz") return [200, "ok"];
    if (path === "/readyz") return isReady() ? [200, "ok"] : [503, "not ready"];
    return [404, "Ask for /healthz or /readyz."];
  };
  const server = createServer((request, response) => {
    const [status, text] = answerTo(request.url?.split("?")[0]);
    response.writeHead(status, { "Content-Type": "text/plain" }).end(`${text}\n`);
  });
  await once(server.listen(port), "listening").catch((cause) => {
    throw new JobgateError("invalid_setting", `The health port ${port} cannot be opened: ${cause.code}.`, { cause });
  });
  return () => server.close().closeAllConnections();
}
