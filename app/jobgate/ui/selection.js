// The jobs that are ticked. They stay so until another search is opened, whatever is looked at meanwhile.

import { amended, currentRoute } from "./route.js";

/** The state of each chosen job, by id. */
export const selection = new Map();
let search = amended({});

/** Whether the view shows a search that has ticked jobs. */
export const isSelecting = () => selection.size > 0 && search === amended({});

addEventListener("hashchange", () => {
  const { section, name } = currentRoute();
  if (section !== "jobs" || name) return;
  if (search !== amended({})) selection.clear();
  search = amended({});
});
