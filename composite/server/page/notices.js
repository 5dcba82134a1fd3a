// Results, errors and the state of the connection, which stay at the bottom of the window.

import { createElement, focusHeading, getElement } from "./dom.js";
import { state, subscribe } from "./store.js";

const message = getElement("message");

/** `kind` is "success", "progress", "info" or "error". `action` is an optional button. */
export function showMessage(kind, text, { details = [], action } = {}) {
  const items = details.map((line) => createElement("li", {}, line));
  const dismiss = { className: "quiet", ariaLabel: "Dismiss", onclick: hideMessage };
  if (message.contains(document.activeElement)) focusHeading();
  message.replaceChildren(
    createElement(
      "div",
      { className: "grow" },
      createElement("p", {}, text),
      items.length > 0 && createElement("ul", {}, ...items),
    ),
    ...(action ? [action] : []),
    ...(kind === "progress" ? [] : [createElement("button", dismiss, "✕")]),
  );
  Object.assign(message, { className: `notice row ${kind}`, hidden: false });
}

export function hideMessage() {
  if (message.contains(document.activeElement)) focusHeading();
  message.hidden = true;
}

export function initializeNotices() {
  subscribe(
    () => state.isOffline,
    () => (getElement("offline").hidden = !state.isOffline),
  );
  subscribe(
    () => state.isTokenRejected,
    () => {
      getElement("rejected").hidden = !state.isTokenRejected;
    },
  );
  subscribe(
    () => state.health?.problem,
    () => {
      const problem = state.health?.problem;
      getElement("stale").textContent =
        `The model is served from memory, and cannot be edited. ${problem}`;
      getElement("stale").hidden = !problem;
    },
  );
  document.addEventListener("click", ({ target }) => {
    if (target.closest("a") && !message.matches(".progress")) hideMessage();
  });
  // The page is padded by the notices' height, so that they hide no control.
  new ResizeObserver(([{ target }]) => {
    document.documentElement.style.setProperty("--notices-height", `${target.offsetHeight}px`);
  }).observe(getElement("notices"));
}
