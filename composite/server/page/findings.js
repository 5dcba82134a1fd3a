// The findings on the model, each with its fixes.

import { chooseImagesFor, mergeClass, relabelImages, removeImages } from "./actions.js";
import { sendRequest } from "./api.js";
import { createEditButton, createElement, getElement, replaceChildren } from "./dom.js";
import { formatClassLink } from "./router.js";
import { getVersion, state } from "./store.js";
import { createThumbnail, createThumbnailStrip } from "./thumbnails.js";

const INITIAL_COUNT = 3,
  PAGE_SIZE = 20; // findings of each kind
const GROUPS = [
  { key: "mislabelled", title: "Likely mislabeled", createItem: createMislabelItem },
  { key: "look_alikes", title: "Confused classes", createItem: createConfusionItem },
  { key: "weak_classes", title: "Need more images", createItem: createWeakClassItem },
].map((group) => ({ ...group, visibleCount: INITIAL_COUNT }));

let findings = null; // {content, version}
let isLoading = false;

/** Load and show the findings. The server cross-validates, so only one request runs at a time. */
export async function renderFindings() {
  if (isLoading || findings?.version === getVersion()) return;
  const requestedVersion = getVersion();
  getElement("findings").classList.toggle("editing", (isLoading = true)); // its fixes are stale
  getElement("finding-count").textContent = "checking…";
  try {
    findings = await sendRequest("GET", "findings");
    renderGroups();
  } catch (error) {
    findings = null;
    getElement("finding-count").textContent = "failed";
    getElement("finding-list").replaceChildren(
      createElement("p", { className: "error-text" }, error.message),
    );
  }
  getElement("findings").classList.toggle("editing", (isLoading = false));
  if (state.model && getVersion() !== requestedVersion) await renderFindings();
}

function renderGroups() {
  const groups = GROUPS.filter(({ key }) => findings.content[key].length);
  const emptyText = "No likely mislabels, confused classes or classes that need images.";
  getElement("finding-count").textContent = groups
    .reduce((sum, { key }) => sum + findings.content[key].length, 0)
    .toLocaleString("en");
  replaceChildren(
    getElement("finding-list"),
    groups.length
      ? groups.map(createGroup)
      : [createElement("p", { className: "muted" }, emptyText)],
  );
}

function createGroup(group) {
  const { content, version } = findings,
    entries = content[group.key];
  const items = entries
    .slice(0, group.visibleCount)
    .map((entry) => group.createItem(entry, version));
  const onclick = () => {
    group.visibleCount += PAGE_SIZE;
    renderGroups();
  };
  return createElement(
    "div",
    {},
    createElement("h3", {}, `${group.title} (${entries.length.toLocaleString("en")})`),
    createElement("ul", {}, ...items),
    entries.length > items.length &&
      createElement("button", { className: "quiet", onclick }, "Show more"),
  );
}

const createClassLink = (name) => createElement("a", { href: formatClassLink(name) }, name);

function createItem(picture, sentence, buttons) {
  return createElement(
    "li",
    {},
    picture,
    createElement("p", {}, ...sentence),
    createElement("div", { className: "row" }, ...buttons),
  );
}

function createMislabelItem({ id, label, looks_like }, version) {
  const ending = looks_like
    ? [", but looks like ", createClassLink(looks_like), "."]
    : [", but unlike its other images."];
  return createItem(
    createThumbnail(id),
    ["In ", createClassLink(label), ...ending],
    [
      looks_like &&
        createEditButton(`Move to ${looks_like}`, () =>
          relabelImages([id], label, looks_like, version),
        ),
      createEditButton("Remove", () => removeImages([id], label, version)),
    ],
  );
}

function createConfusionItem({ label, taken_for, mistaken, photos }, version) {
  const sentence = [
    `${mistaken} of ${photos} images of `,
    createClassLink(label),
    " are predicted as ",
    createClassLink(taken_for),
    ".",
  ];
  return createItem(createThumbnailStrip(label), sentence, [
    createEditButton("Add images…", () => chooseImagesFor(label)),
    createEditButton(`Merge into ${taken_for}`, () => mergeClass(label, taken_for, version)),
  ]);
}

function createWeakClassItem({ label, reason }) {
  const ending = reason === "one_image" ? " has only one image." : " has images of only one scene.";
  return createItem(
    createThumbnailStrip(label),
    [createClassLink(label), ending],
    [createEditButton("Add images…", () => chooseImagesFor(label))],
  );
}

export function initializeFindings() {
  getElement("findings").open = matchMedia("(min-width: 56rem)").matches;
}
