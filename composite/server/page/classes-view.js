// The searchable list of classes. Only one page of it is in the DOM.

import { searchClasses } from "./class-names.js";
import { createElement, formatCount, getElement, replaceChildren } from "./dom.js";
import { renderFindings } from "./findings.js";
import { formatClassLink } from "./router.js";
import { state } from "./store.js";
import { createThumbnailStrip } from "./thumbnails.js";

const PAGE_SIZE = 60;
const COMPARATORS = {
  name: () => 0,
  fewest: (a, b) => a.count - b.count,
  most: (a, b) => b.count - a.count,
};
let visibleCount = PAGE_SIZE;

export function renderClassesView() {
  if (!state.model) return;
  renderList();
  renderFindings();
}

function renderList() {
  const matches = searchClasses(getElement("search").value).sort(
    COMPARATORS[getElement("order").value],
  );
  const { size } = state.model.counts,
    total = formatCount(size, "class", "classes");
  getElement("match-count").textContent = !size
    ? "There are no classes yet. Add the first ones in Predict."
    : matches.length === size
      ? total
      : `${matches.length.toLocaleString("en")} of ${total}`;
  replaceChildren(getElement("class-list"), matches.slice(0, visibleCount).map(createClassCard));
  getElement("more-classes").hidden = matches.length <= visibleCount;
}

function createClassCard({ name, count }) {
  return createElement(
    "li",
    {},
    createElement(
      "a",
      { className: "panel", href: formatClassLink(name), name },
      createThumbnailStrip(name),
      createElement("strong", {}, name),
      createElement("span", { className: "muted" }, formatCount(count, "image")),
    ),
  );
}

export function initializeClassesView() {
  getElement("search").oninput = getElement("order").onchange = () => {
    visibleCount = PAGE_SIZE;
    renderList();
  };
  getElement("more-classes").onclick = () => {
    visibleCount += PAGE_SIZE;
    renderList();
    getElement("class-list").querySelectorAll("a")[visibleCount - PAGE_SIZE].focus();
  };
}
