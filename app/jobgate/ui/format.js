// Numbers and times in words.

import { h } from "./dom.js";

let clockOffset = 0;

/** Ages go by the gateway's clock, since a laptop's may be wrong. Its readings lag by a few seconds at most. */
export function setClock(gatewayTime) {
  const offset = Date.parse(gatewayTime) - Date.now();
  clockOffset = Math.abs(offset) > 20_000 ? offset : 0;
}

export const number = (value) => value.toLocaleString("en");
export const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const some = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
export const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 10) return `${+seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const two = (big, unit, small, next) =>
    `${Math.floor(big)} ${unit}${small >= 1 ? ` ${Math.floor(small)} ${next}` : ""}`;
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return two(whole / 60, "min", whole < 180 ? whole % 60 : 0, "s");
  if (whole < 86400) return two(whole / 3600, "h", (whole % 3600) / 60, "min");
  return two(whole / 86400, "d", (whole % 86400) / 3600, "h");
}

export const clock = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function when(time) {
  if (!time) return null;
  const seconds = Math.round((Date.now() + clockOffset - Date.parse(time)) / 1000);
  const words =
    Math.abs(seconds) < 2 ? "just now" : seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
  return h("time", { datetime: time, title: `${moment(time)}\n${time}` }, words);
}

export const attempts = (job) => `${job.attempt} of ${job.max_attempts < 0 ? "∞" : number(job.max_attempts)}`;
