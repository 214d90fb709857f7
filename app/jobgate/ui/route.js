// Every view has an address: `#/jobs?state=failed`. The tenant is in the page's own query, so links keep it.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, place, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, name] = place.split(/\/(.*?)\/?$/s).map(decoded);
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
  return to(place, { ...query, cursor: null, page: null, ...changes });
}

// The app fills these in, so that views need not import it.
export const app = { load: null, paint: null };

/** Loads the view again, and resolves once it is drawn. */
export const refresh = () => app.load();

/** Not at once, because drawing can itself cause events, such as the blur of an element that it removes. */
export const repaint = () => queueMicrotask(app.paint);
