// The list of versions, and the Undo and Redo buttons of the header.

import { createEditButton, createElement, getElement, replaceChildren } from "./dom.js";
import { getCurrentIndex, restoreVersion } from "./edits.js";
import { getVersion, state, subscribe } from "./store.js";

const timeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function renderHistoryView() {
  if (state.model)
    replaceChildren(getElement("versions"), state.model.history.map(createRow).reverse());
}

function createRow({ description, time, is_current, is_undone, is_restorable }, index) {
  const steps = Math.abs(index - getCurrentIndex()),
    verb = is_undone ? "Redo" : "Undo";
  const properties = { ariaLabel: `${verb} to here: ${description}`, title: `${verb} ${steps}` };
  const control = is_current
    ? createElement("span", { className: "badge" }, "Current")
    : is_restorable
      ? createEditButton(`${verb} to here`, () => restoreVersion(index), properties)
      : createElement("span", { className: "muted" }, "Not retained");
  return createElement(
    "li",
    { className: is_undone ? "row undone" : "row", ariaCurrent: String(is_current) },
    createElement(
      "div",
      { className: "grow" },
      createElement("p", {}, description),
      createElement(
        "time",
        { className: "muted", dateTime: time },
        timeFormat.format(new Date(time)),
        is_undone && " · undone",
      ),
    ),
    control,
  );
}

function renderHeaderButtons() {
  const history = state.model?.history ?? [],
    index = state.model ? getCurrentIndex() : -1;
  const buttons = [
    ["undo", "Undo", index - 1, index],
    ["redo", "Redo", index + 1, index + 1],
  ];
  for (const [id, verb, targetIndex, describedIndex] of buttons) {
    const button = getElement(id);
    button.hidden = !history[targetIndex]?.is_restorable;
    if (button.hidden) continue;
    button.title = history[describedIndex].description;
    button.replaceChildren(createElement("strong", {}, `${verb}: `), button.title);
    button.onclick = () => restoreVersion(targetIndex);
  }
}

export function initializeHistoryView() {
  subscribe(getVersion, renderHeaderButtons);
}
