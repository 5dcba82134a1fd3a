// DOM and text helpers. Strings enter the DOM only as text nodes and properties, never as markup.

export const getElement = (id) => document.getElementById(id);

/** `properties` are assigned to the element. A child that is false or nullish is omitted. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** A button that edits the model. `properties.name` identifies it to `replaceChildren`. */
export function createEditButton(text, onclick, properties = {}) {
  const button = createElement("button", { type: "button", onclick, ...properties }, text);
  button.classList.add("edit");
  return button;
}

/** Replace the children of `parent`, and keep the focus on the control with the same name. */
export function replaceChildren(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const listControls = () => [...parent.querySelectorAll("a, button, input")];
  const index = listControls().indexOf(focused);
  parent.replaceChildren(...children);
  if (!focused) return;
  const controls = listControls();
  const match = controls.find(({ name }) => name && name === focused.name);
  (match ?? controls[Math.min(index, controls.length - 1)])?.focus({ preventScroll: true });
}

/** Move the focus to the heading of the visible view. */
export function focusHeading() {
  document.querySelector("section:not([hidden]) h1")?.focus({ preventScroll: true });
}

/** Show in the "all" `checkbox` that `selectedCount` of `totalCount` items are selected. */
export function renderSelectAll(checkbox, selectedCount, totalCount) {
  checkbox.checked = selectedCount > 0 && selectedCount === totalCount;
  checkbox.indeterminate = selectedCount > 0 && selectedCount < totalCount;
}

export function formatCount(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

export const quoteName = (name) => `“${name}”`;
