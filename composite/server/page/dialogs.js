// Modal dialogs.

import { createElement } from "./dom.js";

/** Return whether the user confirmed. `content` has paragraphs, as strings, and elements. */
export function confirmAction(title, content, verb, { isDestructive = false } = {}) {
  const body = content.map((item) => (item instanceof Node ? item : createElement("p", {}, item)));
  const hasInput = body.some((element) => element.querySelector("input"));
  const cancel = { type: "button", autofocus: !hasInput, onclick: () => dialog.close() };
  const form = createElement(
    "form",
    {},
    createElement("h2", {}, title),
    ...body,
    createElement(
      "div",
      { className: "row" },
      createElement("button", cancel, "Cancel"),
      createElement("button", { className: isDestructive ? "primary danger" : "primary" }, verb),
    ),
  );
  const dialog = createElement("dialog", { ariaLabel: title }, form);
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close("confirmed");
  };
  document.body.append(dialog);
  dialog.showModal();
  form.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirmed");
    };
  });
}

/**
 * Return the text of `input`, or null if the user cancelled.
 * `review` maps that text to `{hint}`, or to `{error}` if it is not acceptable.
 */
export async function requestText(title, label, verb, input, review) {
  const hint = createElement("output", { className: "muted" });
  const updateHint = () => {
    const result = review(input.value.trim());
    hint.value = result.error ?? result.hint ?? "";
    hint.className = result.error ? "error-text" : "muted";
    input.setCustomValidity(result.error ?? "");
  };
  Object.assign(input, { required: true, autocomplete: "off", autocapitalize: "off" });
  input.addEventListener("input", updateHint);
  updateHint();
  const content = [createElement("label", {}, label, input), hint];
  return (await confirmAction(title, content, verb)) ? input.value.trim() : null;
}
