// Every view has an address: `#/jobs?state=failed`. The tenant is in the page's own query, so links keep it.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, place, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, name] = place.split("/").map(decoded);
  return { section, name, place, query: Object.fromEntries(new URLSearchParams(search)) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const to = (place, query = {}) => `#/${place}${queryString(query)}`;

/** This view's address with some of its query changed, and from the first page. */
export function amended(changes) {
  const { place, query } = currentRoute();
  return to(place, { ...query, cursor: null, ...changes });
}

// The app listens for these, so that views need not import it.
export const refresh = () => dispatchEvent(new Event("jobgate:refresh"));
export const repaint = () => dispatchEvent(new Event("jobgate:repaint"));
