// The edits of classes and images that the views offer, with their confirmations.
// Each `version` is the one that the user saw when choosing the action.

import { buildForm } from "./api.js";
import { confirmAction } from "./dialogs.js";
import { formatCount, getElement, quoteName } from "./dom.js";
import { runEdit } from "./edits.js";
import { getVersion, state } from "./store.js";

const PART_OVERHEAD = 1000; // bytes of multipart headers per file
const getCount = (name) => state.model?.counts.get(name);
const describeEmptied = (name) =>
  `${quoteName(name)} will have no image left, and will be removed.`;

/** Add `files` to the class `name`. Return whether the server received all of them. */
export async function addImages(files, name, version) {
  const unreadable = []; // of all requests, so that the last message lists every skipped file
  const uploadImages = async (batch, move) => {
    const request = ["POST", "classes", { body: buildForm(batch, { name, move }) }];
    const result = await runEdit(
      `Learning ${formatCount(batch.length, "image")}…`,
      version,
      request,
      (report) => {
        if (!move) unreadable.push(...report.unreadable);
        return describeAddition({ ...report, unreadable });
      },
    );
    version = result?.version;
    return result?.content;
  };
  for (const batch of splitIntoBatches(files)) {
    const report = await uploadImages(batch, false);
    if (!report) return false;
    const stored = report.duplicates.filter((d) => d.skipped && d.found_in !== d.label);
    if (!stored.length || !(await confirmMove(stored, name))) continue;
    const storedNames = new Set(stored.map(({ photo }) => photo));
    const movedFiles = batch.filter((file) => storedNames.has(formatUploadName(file)));
    if (!(await uploadImages(movedFiles, true))) return false;
  }
  return true;
}

/** Open the file picker, and add the chosen files to the class `name`. */
export function chooseImagesFor(name) {
  const input = getElement("class-files"),
    version = getVersion();
  input.onchange = () => {
    addImages([...input.files], name, version);
    input.value = "";
  };
  input.click();
}

export async function relabelImages(ids, source, to, version) {
  const title = `Move every image of ${quoteName(source)}?`;
  if (
    ids.length === getCount(source) &&
    !(await confirmAction(title, [describeEmptied(source)], "Move"))
  ) {
    return null;
  }
  return runEdit("Moving…", version, ["POST", "photos/relabel", { body: { ids, to } }]);
}

export function removeImages(ids, source, version) {
  if (ids.length === getCount(source)) return removeClass(source, version);
  return runEdit("Removing…", version, ["POST", "photos/remove", { body: { ids } }]);
}

export async function removeClass(name, version) {
  const text = `This removes the class and its ${formatCount(getCount(name), "image")}. Undo restores them.`;
  const title = `Remove ${quoteName(name)}?`;
  if (!(await confirmAction(title, [text], "Remove", { isDestructive: true }))) return null;
  return runEdit("Removing…", version, ["DELETE", "classes", { query: { name } }]);
}

export const renameClass = (name, to, version) =>
  runEdit("Renaming…", version, ["POST", "classes/rename", { body: { name, to } }]);

export const mergeClass = (name, into, version) =>
  runEdit("Merging…", version, ["POST", "classes/merge", { body: { names: [name], into } }]);

function describeAddition(report) {
  const hasChanged = Object.keys({ ...report.added, ...report.topped_up }).length > 0;
  const skipped = report.duplicates.filter((duplicate) => duplicate.skipped);
  const details = [
    ...report.unreadable.map(({ error }) => `Skipped: ${error}`),
    ...[...Map.groupBy(skipped, (duplicate) => duplicate.found_in)].map(
      ([name, { length }]) =>
        `Skipped ${formatCount(length, "image")} that ${quoteName(name)} already has.`,
    ),
    ...report.mislabelled.map(
      ({ photo, label }) => `${photo} is an outlier in ${quoteName(label)}.`,
    ),
    ...report.look_alikes.map(
      ({ label, taken_for }) =>
        `${quoteName(label)} is often predicted as ${quoteName(taken_for)}.`,
    ),
    ...report.notes.map((note) => note.replace("`composite retrain`", "Retrain, in Classes,")),
  ];
  return { text: hasChanged ? undefined : "No image is new, so nothing was changed.", details };
}

/** A browser escapes these characters in the file name of a form. */
const formatUploadName = (file) => file.name.replace(/["\r\n]/g, encodeURIComponent);

function confirmMove(duplicates, name) {
  const distinct = [...new Map(duplicates.map((duplicate) => [duplicate.id, duplicate])).values()];
  const content = [...Map.groupBy(distinct, (d) => d.found_in)].flatMap(([source, { length }]) => [
    `${quoteName(source)} already has ${length} of these images.`,
    ...(length === getCount(source) ? [describeEmptied(source)] : []),
  ]);
  const title = `Move ${formatCount(distinct.length, "image")} to ${quoteName(name)}?`;
  return confirmAction(title, content, "Move");
}

/** Divide `files` into requests that are within the server's limits. */
function splitIntoBatches(files) {
  const { max_files, max_megabytes } = state.model,
    batches = [];
  let byteCount = Infinity;
  for (const file of files) {
    byteCount += file.size + PART_OVERHEAD;
    if (byteCount > max_megabytes * 1e6 || batches.at(-1).length === max_files) {
      batches.push([]);
      byteCount = file.size + 2 * PART_OVERHEAD;
    }
    batches.at(-1).push(file);
  }
  return batches;
}
