// The view that classifies the user's images, and adds them to a class.

import { addImages } from "./actions.js";
import { buildForm, sendRequest } from "./api.js";
import { attachSuggestions, findClass } from "./class-names.js";
import {
  createEditButton,
  createElement,
  getElement,
  renderSelectAll,
  replaceChildren,
} from "./dom.js";
import { showMessage } from "./notices.js";
import { formatClassLink, getRoute } from "./router.js";
import { getVersion, state, subscribe } from "./store.js";
import { createThumbnailStrip } from "./thumbnails.js";

const TOP_K = 3;
const nameInput = attachSuggestions(getElement("name"));

let queries = []; // {file, card, image, checkbox, result, key, hasFailed}, newest first
let latestQueries = [];
let isClassifying = false;
/** What `nameInput` meant when it was last typed in. A later rename is then a conflict. */
let target = { name: "", exists: false, version: undefined };

/** A result is out of date once this changes. */
const getResultKey = () => `${state.health?.version} ${Boolean(state.model)}`;
const listSelected = () => queries.filter(({ checkbox }) => checkbox.checked);

/** Return the version on which to base an addition. Only a class that came or went is a conflict. */
function selectBaseVersion({ name, exists, version }) {
  return state.model?.counts.has(name) === exists ? getVersion() : version;
}

export function renderPredictView() {
  getElement("welcome").hidden = !(state.model?.counts.size === 0);
  getElement("score-help").hidden = !queries.length || state.health?.classes === 0;
  if (state.model) getElement("unknown-rate").textContent = state.model.unknown_rate;
  renderToolbar();
  classifyQueries();
}

function renderToolbar() {
  const selectedCount = listSelected().length,
    isNew = target.name && !target.exists;
  getElement("query-toolbar").hidden = !queries.length;
  getElement("add-button").textContent = isNew ? "Create class" : "Add to class";
  getElement("selection-count").textContent = selectedCount
    ? `${selectedCount} selected`
    : "Select all";
  getElement("select-latest").textContent = `Select latest ${latestQueries.length}`;
  getElement("select-latest").hidden = latestQueries.length === queries.length;
  renderSelectAll(getElement("select-queries"), selectedCount, queries.length);
}

function updateTarget() {
  const text = nameInput.value.trim(),
    name = findClass(text);
  target = { name: name ?? text, exists: Boolean(name), version: getVersion() };
  renderToolbar();
}

function selectOnly(selection) {
  for (const query of queries) query.checkbox.checked = selection.includes(query);
  renderToolbar();
}

function createQuery(file) {
  const image = createElement("img", { src: URL.createObjectURL(file), alt: "", loading: "lazy" });
  const checkbox = createElement("input", {
    type: "checkbox",
    className: "requires-token",
    onchange: renderToolbar,
  });
  const frame = createElement("span", { className: "thumbnail" }, image);
  const result = createElement(
    "div",
    {},
    createElement("h2", { className: "muted" }, "Classifying…"),
  );
  const caption = createElement(
    "span",
    { className: "caption" },
    checkbox,
    createElement("span", { title: file.name }, file.name),
  );
  const card = createElement(
    "article",
    { className: "panel selectable" },
    createElement("label", {}, frame, caption),
    result,
  );
  image.addEventListener("error", () => loadPreview(file, image), { once: true });
  return { file, card, image, checkbox, result };
}

/** Replace an image that the browser cannot decode, such as TIFF or HEIC, by the server's JPEG. */
async function loadPreview(file, image) {
  URL.revokeObjectURL(image.src);
  try {
    const { content } = await sendRequest("POST", "preview", { body: buildForm([file]) });
    image.src = URL.createObjectURL(content);
  } catch {
    image.replaceWith("No preview");
  }
}

function appendFiles(files) {
  if (!files.length) return;
  latestQueries = [...files].map(createQuery);
  queries = [...latestQueries, ...queries];
  getElement("queries").prepend(...latestQueries.map(({ card }) => card));
  if (getRoute().view !== "predict") location.hash = "view=predict";
  renderPredictView();
  latestQueries[0].card.scrollIntoView({ block: "nearest" });
}

/** Classify the queries whose results are out of date, one at a time and from the top. */
async function classifyQueries() {
  if (isClassifying || !state.health) return;
  isClassifying = true;
  let query;
  while (
    getRoute().view === "predict" &&
    (query = queries.find(({ key }) => key !== getResultKey()))
  ) {
    const version = getVersion(),
      options = { query: { top_k: TOP_K }, body: buildForm([query.file]) };
    Object.assign(query, { key: getResultKey(), hasFailed: false });
    try {
      renderResult(query, (await sendRequest("POST", "predict", options)).content[0], version);
    } catch (error) {
      renderFailure(query, error);
    }
  }
  isClassifying = false;
}

function retryFailures() {
  for (const query of queries) if (query.hasFailed) query.key = undefined;
  classifyQueries();
}

function renderFailure(query, error) {
  query.hasFailed = true;
  replaceChildren(query.result, [
    createElement("h2", { className: "error-text" }, "Not classified"),
    createElement("p", {}, error.message),
    createElement("button", { onclick: retryFailures }, "Try again"),
  ]);
}

function renderResult(query, { label, score, matches, error }, version) {
  const [title, className, explanation] = error
    ? ["Unreadable", "error-text", error]
    : !matches.length
      ? ["No class yet", "muted", "Select this image, and name its class."]
      : label === null
        ? ["Unknown", "muted", "No class scores high enough. These are the nearest."]
        : [label, "", `Score ${score.toFixed(2)}. Images of a known class typically score 0.50.`];
  const rows = (matches ?? []).map((match) => createMatchRow(query, match, version));
  replaceChildren(query.result, [
    createElement("h2", { className }, title),
    createElement("p", { className: "muted" }, explanation),
    createElement("ol", {}, ...rows),
  ]);
}

function createMatchRow({ file }, { label, score }, version) {
  const href = formatClassLink(label),
    ariaLabel = `Assign ${file.name} to ${label}`;
  return createElement(
    "li",
    {},
    state.model && createThumbnailStrip(label),
    createElement(state.model ? "a" : "span", { className: "label", href }, label),
    createElement(
      "span",
      { className: "score" },
      createElement("meter", { value: score, ariaLabel: "Score" }),
      score.toFixed(2),
    ),
    state.model &&
      createEditButton(
        "Assign",
        () => addImages([file], label, selectBaseVersion({ name: label, exists: true, version })),
        { ariaLabel, name: label },
      ),
  );
}

async function addSelection(event) {
  event.preventDefault();
  const selection = listSelected();
  if (!selection.length) return showMessage("error", "Select at least one image first.");
  if (!target.name) {
    nameInput.focus();
    return showMessage("error", "Type the name of a new or existing class.");
  }
  const files = selection.map(({ file }) => file);
  if (await addImages(files, target.name, selectBaseVersion(target))) {
    nameInput.value = "";
    selectOnly(listSelected().filter((query) => !selection.includes(query)));
  }
  updateTarget();
}

function clearQueries() {
  for (const { image } of queries) URL.revokeObjectURL(image.src);
  queries = latestQueries = [];
  getElement("queries").replaceChildren();
  getElement("choose").focus();
  renderPredictView();
}

export function initializePredictView() {
  for (const [buttonId, inputId] of [
    ["choose", "files"],
    ["open-camera", "camera"],
  ]) {
    getElement(buttonId).onclick = () => getElement(inputId).click();
    getElement(inputId).onchange = ({ target: input }) => {
      appendFiles(input.files);
      input.value = "";
    };
  }
  document.ondragover =
    document.ondragleave =
    document.ondrop =
      (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        getElement("drop").classList.toggle("over", event.type === "dragover");
        if (event.type === "drop") appendFiles(event.dataTransfer.files);
      };
  nameInput.oninput = updateTarget;
  getElement("add").onsubmit = addSelection;
  getElement("clear").onclick = clearQueries;
  getElement("select-latest").onclick = () => selectOnly(latestQueries);
  getElement("select-queries").onchange = ({ target: box }) =>
    selectOnly(box.checked ? queries : []);
  subscribe(
    () => state.isOffline,
    () => state.isOffline || retryFailures(),
  );
}
