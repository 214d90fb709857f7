// Calls to one of several gateways, and when to send one again.
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { ApiError, JobgateError, OutcomeUnknown, Unreachable } from "./errors.js";
import type { Wire } from "./fields.js";
import { parse, stringify } from "./json.js";
import { Places } from "./places.js";

export interface ConnectionOptions {
  /** One gateway or several, as a list or with commas. By default `JOBGATE_URL`, or else `http://127.0.0.1:7470`. */
  url?: string | readonly string[];
  /** By default `JOBGATE_KEY`. */
  key?: string;
  /** By default `JOBGATE_TENANT`. */
  tenant?: string;
  /** How long one request may take, beyond any wait that it asks for. By default 10. */
  requestSeconds?: number;
  /** How long to keep trying while no gateway answers. By default 30. */
  retrySeconds?: number;
}

export interface Call {
  body?: unknown;
  headers?: Record<string, string>;
  /** How long the gateway may hold the request. */
  waitSeconds?: number;
  requestSeconds?: number;
  /** With 0, each gateway is tried once. */
  retrySeconds?: number;
  /** False if a second copy could do harm. */
  repeatable?: boolean;
  /** Hangs up on the request. A reply that is on its way is still read. */
  signal?: AbortSignal;
}

interface Reply {
  status: number;
  text: string;
  retryAfterSeconds: number;
}

const TRY_LATER = [429, 502, 503, 504];
const HANG_UP_SECONDS = 2;
/** A day. Node fires a timer at once if it is set for more than 24 days. */
const MOST_REQUEST_SECONDS = 86_400;

export function pathOf(...segments: string[]): string {
  return `/v1/${segments.map((segment) => encodeURIComponent(segment || " ")).join("/")}`;
}

/** Whether the gateway may only be away. A proxy can answer anything while the gateway behind it restarts. */
export function isOutage(error: unknown): boolean {
  if (isOverQuota(error)) return false;
  if (error instanceof ApiError) {
    return TRY_LATER.includes(error.status) || (error.code === "unexpected_reply" && error.status !== 413);
  }
  return error instanceof Unreachable || error instanceof OutcomeUnknown;
}

export function isOverQuota(error: unknown): boolean {
  return error instanceof ApiError && error.code === "quota_exceeded";
}

/** Whether a gateway itself said to come back later. Its own words then tell what was done. */
export function isTurnedAway(error: unknown): error is ApiError {
  return error instanceof ApiError && ["shutting_down", "overloaded"].includes(error.code);
}

export function backoffSeconds(failures: number): number {
  return Math.min(2, 0.05 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/** Sleeps, but only until the signal is aborted. */
export async function pause(seconds: number, signal?: AbortSignal): Promise<void> {
  await sleep(seconds * 1000, undefined, { signal }).catch(() => {});
}

export function now(): number {
  return performance.now() / 1000;
}

export class Transport {
  readonly retrySeconds: number;
  readonly requestSeconds: number;
  readonly #urls: URL[];
  readonly #places = new Map<URL, Places>();
  readonly #headers: Record<string, string> = { "Content-Type": "application/json" };
  #current = 0;

  constructor(options: ConnectionOptions) {
    const urls = options.url ?? (process.env.JOBGATE_URL?.trim() || "http://127.0.0.1:7470");
    this.#urls = (typeof urls === "string" ? urls.split(/[,\s]+/) : urls).filter(Boolean).map(checkedUrl);
    if (this.#urls.length === 0) throw new JobgateError("invalid_setting", "The URL (JOBGATE_URL) names no gateway.");
    const key = headerSetting(options.key, "JOBGATE_KEY");
    const tenant = headerSetting(options.tenant, "JOBGATE_TENANT");
    if (key) this.#headers.Authorization = `Bearer ${key}`;
    if (tenant) this.#headers["Jobgate-Tenant"] = tenant;
    this.requestSeconds = checkedSeconds("requestSeconds", options.requestSeconds ?? 10, 0.001, MOST_REQUEST_SECONDS);
    this.retrySeconds = checkedSeconds("retrySeconds", options.retrySeconds ?? 30, 0, Infinity);
  }

  /** Calls stay with one gateway until it fails. Each gateway is tried before the first pause. */
  async send<Answer>(method: string, path: string, call: Call = {}): Promise<Answer> {
    const body = call.body === undefined ? undefined : stringify(call.body);
    const first = this.#current;
    let deadline: number | undefined;
    let unclear: JobgateError | undefined;
    let refusal: JobgateError | undefined;
    for (let tries = 1; ; tries++) {
      const url = this.#urls[(first + tries - 1) % this.#urls.length] as URL;
      let trouble: JobgateError;
      let retryAfterSeconds = 0;
      try {
        const reply = await this.#inTurn(url, method, path, body, call);
        retryAfterSeconds = reply.retryAfterSeconds;
        return answerIn(reply, url) as Answer;
      } catch (error) {
        if (!(error instanceof JobgateError)) throw error;
        if (error instanceof ApiError && !TRY_LATER.includes(error.status)) throw error;
        trouble = error;
      }
      const maybeDone = trouble instanceof OutcomeUnknown || (trouble instanceof ApiError && trouble.status !== 429);
      if (isTurnedAway(trouble)) refusal ??= trouble;
      else if (maybeDone) unclear = trouble;
      this.#current = (first + tries) % this.#urls.length;
      deadline ??= now() + (call.retrySeconds ?? this.retrySeconds);
      const rounds = tries / this.#urls.length;
      const delay = Number.isInteger(rounds) ? Math.max(retryAfterSeconds, backoffSeconds(rounds)) : 0;
      const outOfTime = delay > 0 && now() + delay > deadline;
      if (outOfTime || call.signal?.aborted || (maybeDone && call.repeatable === false)) {
        throw unclear ? asUnknown(unclear) : (refusal ?? trouble);
      }
      await pause(delay, call.signal);
    }
  }

  #inTurn(url: URL, method: string, path: string, body: string | undefined, call: Call): Promise<Reply> {
    const places = this.#places.get(url) ?? new Places(url);
    this.#places.set(url, places);
    return places.take(call.waitSeconds ?? 0, call.requestSeconds ?? this.requestSeconds, (left) => {
      const shortened = call.waitSeconds ? path.replace(/(?<=[?&]wait_seconds=)[\d.]+/, left.toFixed(3)) : path;
      return this.#exchange(url, method, shortened, body, call);
    });
  }

  /** Uses node:http, because `fetch` can neither tell whether a request was sent nor close half a connection. */
  #exchange(url: URL, method: string, path: string, body: string | undefined, call: Call): Promise<Reply> {
    const secure = url.protocol === "https:";
    const request = (secure ? https : http).request(url, {
      method,
      path: url.pathname.replace(/\/+$/, "") + path,
      headers: { ...this.#headers, ...call.headers, "Content-Length": Buffer.byteLength(body ?? "") },
    });
    const giveUpAfter = (seconds: number) =>
      setTimeout(() => request.destroy(new Error(`no answer in ${seconds} s`)), seconds * 1000);
    const requestSeconds = call.requestSeconds ?? this.requestSeconds;
    let timer = giveUpAfter(requestSeconds);
    let connected = false;

    const onConnect = () => {
      connected = true;
      if (call.signal?.aborted) return void request.destroy(new Error("hung up"));
      clearTimeout(timer);
      timer = giveUpAfter(requestSeconds + (call.waitSeconds ?? 0));
    };
    const hangUp = () => {
      clearTimeout(timer);
      timer = giveUpAfter(connected ? HANG_UP_SECONDS : 0);
      request.socket?.end();
    };
    request.on("socket", (socket) => {
      if (request.reusedSocket) onConnect();
      else socket.once(secure ? "secureConnect" : "connect", onConnect);
    });
    call.signal?.addEventListener("abort", hangUp);

    return new Promise<Reply>((resolve, reject) => {
      const failed = (cause: NodeJS.ErrnoException) => {
        const why = `${url.origin}: ${cause.message || cause.code}.`;
        reject(
          connected
            ? new OutcomeUnknown("outcome_unknown", `There was no clear answer from ${why}`, { cause })
            : new Unreachable("unreachable", `No gateway could be reached at ${why} Check JOBGATE_URL.`, { cause }),
        );
      };
      request.on("error", failed).on("response", (response) => {
        const retryAfterSeconds = Number(response.headers["retry-after"]) || 0;
        text(response).then((text) => resolve({ status: response.statusCode ?? 0, text, retryAfterSeconds }), failed);
      });
      request.end(body);
    }).finally(() => {
      clearTimeout(timer);
      call.signal?.removeEventListener("abort", hangUp);
    });
  }
}

function asUnknown(trouble: JobgateError): OutcomeUnknown {
  if (trouble instanceof OutcomeUnknown) return trouble;
  const message = `The call may have taken effect. One try ended with: ${trouble.message}`;
  return new OutcomeUnknown(trouble.code, message, { cause: trouble });
}

function answerIn({ status, text }: Reply, url: URL): unknown {
  if (status === 204) return undefined;
  let answer: unknown;
  try {
    answer = parse(text);
  } catch {
    // It is reported below, with every other reply that is not a gateway's.
  }
  if (answer && typeof answer === "object") {
    if (status < 300) return answer;
    if ("code" in answer && "detail" in answer) throw new ApiError(status, answer as Wire["ProblemDocument"]);
  }
  const detail = `${url.origin} answered ${status}, but not as a Jobgate gateway does. Check the URL.`;
  throw new ApiError(status, { code: "unexpected_reply", detail });
}

function checkedUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && ["http:", "https:"].includes(url.protocol) && !url.search) return url;
  const message = "A gateway's URL (JOBGATE_URL) must look like http://127.0.0.1:7470 or https://jobs.example.";
  throw new JobgateError("invalid_setting", message);
}

function checkedSeconds(name: string, seconds: number, least: number, most: number): number {
  if (typeof seconds === "number" && seconds >= least && seconds <= most) return seconds;
  throw new JobgateError("invalid_setting", `${name} must be a number from ${least} to ${most}; got ${seconds}.`);
}

function headerSetting(given: string | undefined, variable: string): string {
  const value = (given ?? process.env[variable] ?? "").trim();
  if (/[^ -~]/.test(value)) throw new JobgateError("invalid_setting", `${variable} may hold only printable ASCII.`);
  return value;
}
