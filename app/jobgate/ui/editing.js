// Saving a form without undoing what someone else did while it was open.

import { exchange, orNull, send } from "./api.js";

const CHANGED =
  "Someone else changed this while the form was open, so nothing was saved. " +
  "Save again to add what you typed to their change, or close the form to see it.";
const DELETED = "Someone else deleted this while the form was open, so nothing was saved.";

/** Reads a thing for a form. `opened` is its text then, and `latest` is the text that the next save would change. */
export async function edit(route) {
  let { text, tag } = await exchange("GET", route);
  const editing = { opened: text, latest: text, save };

  async function save(changes) {
    try {
      return await send("PATCH", route, changes, { "If-Match": tag });
    } catch (error) {
      if (!["changed_meanwhile", "not_found"].includes(error.code)) throw error;
      const found = await orNull(exchange("GET", route));
      if (!found?.tag) throw new Error(DELETED);
      [editing.latest, tag] = [found.text, found.tag];
      throw new Error(CHANGED);
    }
  }
  return editing;
}

/** Makes a thing, or says `taken` if there already is one. */
export const create = (route, body, taken) =>
  send("PUT", route, body, { "If-None-Match": "*" }).catch((error) => {
    throw error.code === "changed_meanwhile" ? new Error(taken) : error;
  });
