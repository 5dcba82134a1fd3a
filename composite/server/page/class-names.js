// Search and completion of class names.

import { createElement, formatCount, quoteName } from "./dom.js";
import { requestText } from "./dialogs.js";
import { state } from "./store.js";

export const MAX_NAME_LENGTH = 200;
const MAX_SUGGESTIONS = 50;
const collator = new Intl.Collator(undefined, { numeric: true });
const entriesByModel = new WeakMap();
const suggestions = createElement("datalist", { id: "suggestions" });

const foldCase = (text) => text.normalize().toLowerCase();
const foldAccents = (text) =>
  text
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase();

/** Return `{name, count}` for each class that contains `query`, in the order of the names. */
export function searchClasses(query) {
  const { model } = state;
  if (!model) return [];
  if (!entriesByModel.has(model)) {
    const entries = [...model.counts].map(([name, count]) => ({
      name,
      count,
      key: foldAccents(name),
    }));
    entriesByModel.set(
      model,
      entries.sort((a, b) => collator.compare(a.name, b.name)),
    );
  }
  const key = foldAccents(query.trim());
  return entriesByModel.get(model).filter((entry) => entry.key.includes(key));
}

/** Return the class that `text` names, if there is one. An exact match precedes another case. */
export function findClass(text) {
  if (state.model?.counts.has(text)) return text;
  const key = foldCase(text);
  return searchClasses(text).find(({ name }) => foldCase(name) === key)?.name;
}

export function attachSuggestions(input) {
  const updateSuggestions = () => {
    const matches = searchClasses(input.value).slice(0, MAX_SUGGESTIONS);
    suggestions.replaceChildren(...matches.map(({ name }) => new Option(name, name)));
    input.after(suggestions); // an element outside a modal dialog is inert
  };
  input.setAttribute("list", suggestions.id);
  input.addEventListener("focus", updateSuggestions);
  input.addEventListener("input", updateSuggestions);
  return Object.assign(input, {
    maxLength: MAX_NAME_LENGTH,
    autocomplete: "off",
    autocapitalize: "off",
  });
}

/** Ask for a new or existing class other than `source`. Return null if the user cancelled. */
export async function requestTargetClass(title, verb, source) {
  let target;
  const input = attachSuggestions(createElement("input"));
  const text = await requestText(title, "Target class", verb, input, (text) => {
    const name = findClass(text);
    target = name ?? text;
    if (name === source) return { error: "Choose another class." };
    if (!name) return { hint: text && `${quoteName(text)} will be a new class.` };
    return {
      hint: `${quoteName(name)} has ${formatCount(state.model?.counts.get(name), "image")}.`,
    };
  });
  return text ? target : null;
}
