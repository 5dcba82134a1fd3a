// One class, with all of its images.

import {
  chooseImagesFor,
  mergeClass,
  relabelImages,
  removeClass,
  removeImages,
  renameClass,
} from "./actions.js";
import { sendRequest } from "./api.js";
import { MAX_NAME_LENGTH, requestTargetClass } from "./class-names.js";
import { requestText } from "./dialogs.js";
import {
  createElement,
  formatCount,
  getElement,
  quoteName,
  renderSelectAll,
  replaceChildren,
} from "./dom.js";
import { formatClassLink, getRoute } from "./router.js";
import { getVersion, state } from "./store.js";
import { createThumbnail } from "./thumbnails.js";

const PAGE_SIZE = 120;
const createListing = (name) => ({ name, ids: [], selected: new Set(), visibleCount: PAGE_SIZE });
let listing = createListing(null); // also has the `version` of its `ids`
let requestCount = 0;

export async function renderClassView() {
  if (!state.model) return;
  const { name } = getRoute(),
    count = state.model.counts.get(name),
    requestNumber = ++requestCount;
  if (name !== listing.name || count === undefined) listing = createListing(name);
  getElement("class-name").textContent = name;
  getElement("class-actions").hidden = getElement("photo-toolbar").hidden = count === undefined;
  let note =
    count === undefined
      ? "There is no such class. History shows whether it was renamed or removed."
      : "";
  getElement("class-note").textContent = note;
  if (!listing.ids.length) renderPhotos();
  if (count === undefined) return;
  try {
    const { content: ids, version } = await sendRequest("GET", "photos/ids", { query: { name } });
    if (requestNumber !== requestCount) return;
    Object.assign(listing, { ids, version, selected: listing.selected.intersection(new Set(ids)) });
    if (ids.length < count)
      note = `${formatCount(count - ids.length, "image")} from base training cannot be listed.`;
    renderPhotos();
  } catch (error) {
    note = error.message;
  }
  if (requestNumber === requestCount) getElement("class-note").textContent = note;
}

function renderPhotos() {
  const { ids, visibleCount } = listing;
  replaceChildren(getElement("photo-list"), ids.slice(0, visibleCount).map(createPhotoCard));
  getElement("more-photos").hidden = ids.length <= visibleCount;
  renderToolbar();
}

function renderToolbar() {
  const {
      ids,
      selected: { size },
    } = listing,
    total = formatCount(ids.length, "image");
  getElement("photo-count").textContent = size ? `${size} of ${total}` : total;
  renderSelectAll(getElement("select-photos"), size, ids.length);
  for (const button of [getElement("move-photos"), getElement("remove-photos")]) {
    // Disabling the focused button would drop the keyboard's position.
    if (!size && button === document.activeElement) getElement("select-photos").focus();
    button.disabled = !size;
  }
}

function createPhotoCard(id, index) {
  const onchange = ({ target }) => {
    listing.selected[target.checked ? "add" : "delete"](id);
    renderToolbar();
  };
  const checkbox = createElement("input", {
    type: "checkbox",
    name: id,
    checked: listing.selected.has(id),
    ariaLabel: `Image ${index + 1}`,
    onchange,
  });
  return createElement(
    "li",
    {},
    createElement(
      "label",
      { className: "selectable", title: `ID ${id}` },
      createThumbnail(id),
      checkbox,
    ),
  );
}

/** If an edit removed the visible class `name`, go to its `successor`, or to the list. */
function leaveRemovedClass(result, name, successor) {
  const route = getRoute();
  if (!result || route.view !== "class" || route.name !== name || state.model?.counts.has(name))
    return;
  location.replace(
    state.model?.counts.has(successor) ? formatClassLink(successor) : "#view=classes",
  );
}

async function promptRename() {
  const { name } = listing,
    version = getVersion();
  const input = createElement("input", { value: name, maxLength: MAX_NAME_LENGTH });
  const to = await requestText(`Rename ${quoteName(name)}`, "New name", "Rename", input, (text) =>
    text !== name && state.model?.counts.has(text)
      ? { error: "That class exists. To join them, use Merge." }
      : {},
  );
  if (to && to !== name) leaveRemovedClass(await renameClass(name, to, version), name, to);
}

async function promptMerge() {
  const { name } = listing,
    version = getVersion();
  const into = await requestTargetClass(
    `Merge ${quoteName(name)} into another class`,
    "Merge",
    name,
  );
  if (into) leaveRemovedClass(await mergeClass(name, into, version), name, into);
}

async function promptMove() {
  const { name, version } = listing,
    ids = [...listing.selected];
  const to = await requestTargetClass(`Move ${formatCount(ids.length, "image")}`, "Move", name);
  if (to) leaveRemovedClass(await relabelImages(ids, name, to, version), name, to);
}

export function initializeClassView() {
  getElement("extend-class").onclick = () => chooseImagesFor(listing.name);
  getElement("rename-class").onclick = promptRename;
  getElement("merge-class").onclick = promptMerge;
  getElement("move-photos").onclick = promptMove;
  getElement("remove-class").onclick = async () => {
    const { name } = listing;
    leaveRemovedClass(await removeClass(name, getVersion()), name);
  };
  getElement("remove-photos").onclick = async () => {
    const { name, selected, version } = listing;
    leaveRemovedClass(await removeImages([...selected], name, version), name);
  };
  getElement("select-photos").onchange = ({ target }) => {
    listing.selected = new Set(target.checked ? listing.ids : []);
    renderPhotos();
  };
  getElement("more-photos").onclick = () => {
    listing.visibleCount += PAGE_SIZE;
    renderPhotos();
    getElement("photo-list").querySelectorAll("input")[listing.visibleCount - PAGE_SIZE].focus();
  };
}
