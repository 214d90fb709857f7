// One group of a queue, and the settings that it may have of its own.
import { JobgateError } from "./errors.js";
import { type Camel, toCamel, toSnake, type Wire } from "./fields.js";
import type { Key } from "./jobs.js";
import { pathOf } from "./transport.js";

export interface GroupLimits {
  groupRunning: number | null;
  groupConcurrency: number | null;
  groupRateLimit: { jobs: number; perSeconds: number } | null;
}

/** For a limit that is left out or null, the queue's holds. If `paused` is left out, it stays as it is. */
export type GroupSettings = Partial<GroupLimits> & { paused?: boolean };
export type Group = Omit<Camel<Wire["Group"]>, keyof GroupLimits | "inForce"> & GroupLimits & { inForce: GroupLimits };

export function groupPath(queue: string, group: Key, ...rest: string[]): string {
  if (/^\.{0,2}$/.test(String(group))) {
    // `fetch` would resolve the dots, and call another route.
    throw new JobgateError("invalid_value", `A URL cannot name the group "${group}".`);
  }
  return pathOf("queues", queue, "groups", String(group), ...rest);
}

export function settingsToWire(settings: GroupSettings): object {
  return toSnake({ ...settings, groupRateLimit: settings.groupRateLimit && toSnake(settings.groupRateLimit) });
}

function limitsFromWire(limits: Wire["GroupLimits"]): GroupLimits {
  return { ...toCamel(limits), groupRateLimit: limits.group_rate_limit && toCamel(limits.group_rate_limit) };
}

export function groupFromWire(group: Wire["Group"]): Group {
  return { ...toCamel(group), ...limitsFromWire(group), inForce: limitsFromWire(group.in_force) };
}
