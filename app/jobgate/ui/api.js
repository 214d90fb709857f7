// The gateway's public API, and who is calling it. Addresses are relative, so that they hold under a path prefix.

import { stringify } from "./json.js";

// Session storage ends with the tab. The path keeps apart two gateways behind one proxy.
const KEY_NAME = `jobgate-key:${location.pathname.replace(/index\.html$/, "")}`;
const PATIENCE_MS = 30_000;

export const session = {
  identity: null,
  /** The address is the one source of the tenant. Another tenant is another page, which starts from nothing. */
  get tenant() {
    return new URLSearchParams(location.search).get("tenant");
  },
  get key() {
    return sessionStorage.getItem(KEY_NAME);
  },
  set key(key) {
    if (key) sessionStorage.setItem(KEY_NAME, key);
    else sessionStorage.removeItem(KEY_NAME);
    this.identity = null;
  },
};

export function may(...scopes) {
  return session.identity.scopes.some((scope) => scope === "admin" || scopes.includes(scope));
}

/** Types and keys belong to no one queue, so a narrowed key cannot change them. */
export const mayAdminAllQueues = () => may("admin") && !session.identity.queues;

export class Problem extends Error {
  constructor({ code, detail, errors = [], request_id, status }) {
    super(detail.replace(/^At \/\S*: /, "")); // a pointer into a request that the user has never seen
    this.field = errors[0]?.pointer.split("/").slice(1); // the path of the first field that is at fault
    this.inDoubt = code === "unreachable" || status >= 500; // a change may have been made all the same
    this.code = code;
    this.requestId = request_id;
  }
}

/** A template tag that keeps each value inside its own part of the path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A name with a slash, or one of only dots, would lead to another route. Only a group's may have slashes. */
function checkNames(route) {
  const parts = route.split("?")[0].split("/").map(decodeURIComponent);
  const isGroup = (index) => index === 3 && parts[0] === "queues" && parts[2] === "groups";
  const odd = parts.find((part, index) => (part.includes("/") && !isGroup(index)) || /^\.{0,2}$/.test(part));
  if (odd === undefined) return;
  const rule = odd.includes("/") ? "contain a slash" : "consist only of dots or spaces";
  throw new Problem({ code: "not_found", detail: `A name or an id cannot ${rule}, as “${odd}” does.` });
}

/** The text of the reply, and its ETag. */
export async function exchange(method, route, body, moreHeaders = {}) {
  checkNames(route);
  const headers = { ...moreHeaders };
  if (session.key) headers.Authorization = `Bearer ${session.key}`;
  if (session.tenant) headers["Jobgate-Tenant"] = encodeURIComponent(session.tenant);
  if (body) headers["Content-Type"] = "application/json";
  const doubt = method === "GET" ? "" : " The change may or may not have been made.";
  let reply, text;
  try {
    const signal = AbortSignal.timeout(method === "GET" ? PATIENCE_MS : 4 * PATIENCE_MS);
    // The page's policy is no-referrer, under which some browsers send `Origin: null`, and open mode refuses that.
    const options = { method, headers, signal, cache: "no-store", referrerPolicy: "same-origin" };
    reply = await fetch(`../v1/${route}`, { ...options, body: body && stringify(body) });
    text = await reply.text();
  } catch {
    throw new Problem({ code: "unreachable", detail: `The gateway does not answer.${doubt}` });
  }
  if (reply.ok) return { text, tag: reply.headers.get("etag") };
  if (reply.headers.get("content-type")?.startsWith("application/problem+json")) throw new Problem(JSON.parse(text));
  throw new Problem({ code: "unreachable", detail: `A proxy in front of the gateway answered ${reply.status}.${doubt}` });
}

export const sendForText = async (...request) => (await exchange(...request)).text;
export const send = async (...request) => JSON.parse((await sendForText(...request)) || "null");
export const get = (route, query = {}) => send("GET", route + queryString(query));

const unanswered = new Map();

/** Posts a call that makes something. While its outcome is in doubt, another try carries the same idempotency key. */
export async function postOnce(route, body) {
  const call = stringify([route, body ?? null]);
  if (!unanswered.has(call)) unanswered.set(call, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const text = await sendForText("POST", route, body, { "Idempotency-Key": unanswered.get(call) });
    unanswered.delete(call);
    return JSON.parse(text);
  } catch (error) {
    if (!error.inDoubt) unanswered.delete(call);
    throw error;
  }
}

/** The reply, or null for something that is not there. */
export const orNull = (call) => call.catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));

/** Every page of a listing. */
export async function getAll(things, query = {}) {
  const found = [];
  let cursor = null;
  do {
    const page = await get(things, { ...query, limit: 1000, cursor });
    found.push(...page[things]);
    cursor = page.next_cursor;
  } while (cursor);
  return found;
}
