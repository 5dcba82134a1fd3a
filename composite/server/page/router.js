// The current view, which is in the URL's fragment.

import { setToken } from "./api.js";

const VIEWS = ["predict", "classes", "class", "history"];

export function getRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1)),
    view = parameters.get("view");
  return { view: VIEWS.includes(view) ? view : VIEWS[0], name: parameters.get("name") ?? "" };
}

export const formatClassLink = (name) => `#${new URLSearchParams({ view: "class", name })}`;

/** Move a token from the fragment to storage, so that a copied address grants no access. */
export function consumeToken() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("token")) return;
  setToken(parameters.get("token"));
  parameters.delete("token");
  history.replaceState(null, "", `#${parameters}`);
}
