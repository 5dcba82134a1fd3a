// The execution of an edit, with its progress and result, and undo and redo.

import { readSession, sendRequest, writeSession } from "./api.js";
import { confirmAction } from "./dialogs.js";
import { createEditButton, focusHeading, quoteName } from "./dom.js";
import { showMessage } from "./notices.js";
import { getVersion, refreshState, state, subscribe } from "./store.js";

const OWN_VERSIONS_KEY = `composite-versions:${location.pathname}`,
  MAX_OWN_VERSIONS = 50;
let ownVersions = readSession(OWN_VERSIONS_KEY) ?? [];
let isEditing = false;

export const getCurrentIndex = () => state.model.history.findIndex((entry) => entry.is_current);
const getCurrentEntry = () => state.model.history[getCurrentIndex()];

/** Record that this tab made the `version`. Undo asks before it reverts any other. */
export function recordOwnVersion(version) {
  ownVersions = [...ownVersions, version].slice(-MAX_OWN_VERSIONS);
  writeSession(OWN_VERSIONS_KEY, ownVersions);
}

/**
 * Send an edit that is based on `version`, the one that the user saw, and show its result.
 * Return `{content, version}`, or null if it failed. `describe` maps the content to
 * `{text, details}`; the default text is the new entry of the history.
 */
export async function runEdit(
  progressText,
  version,
  [method, path, options],
  describe = () => ({}),
) {
  if (isEditing) return null;
  document.body.classList.toggle("editing", (isEditing = true));
  showMessage("progress", progressText);
  try {
    const query = { ...options.query, expected_version: version };
    const result = await sendRequest(method, path, { ...options, query });
    const defaultText = result.version === version ? "Nothing was changed." : undefined;
    const { text = defaultText, details } = describe(result.content);
    if (!text) recordOwnVersion(result.version);
    await refreshState();
    const isCurrent = !text && result.version === getVersion();
    const action = isCurrent && createEditButton("Undo", () => undoEdit(result.version));
    const fallback = isCurrent ? `${getCurrentEntry().description}.` : "The change is saved.";
    showMessage(text ? "info" : "success", text ?? fallback, { details, action });
    return result;
  } catch (error) {
    await refreshState();
    showMessage("error", describeEditError(error));
    return null;
  } finally {
    document.body.classList.toggle("editing", (isEditing = false));
    if (
      !document.activeElement.checkVisibility() ||
      document.activeElement.matches("body, :disabled")
    ) {
      focusHeading();
    }
  }
}

function describeEditError(error) {
  if (error.status === 0) {
    return "The server did not answer. Once it is back, History shows whether this change was saved.";
  }
  if (!error.isConflict || !state.model) return error.message;
  return (
    "Nothing was changed, because this action was based on an older version. The page now shows " +
    `the current one (${getCurrentEntry().description}). Review it, and try again.`
  );
}

/** Undo or redo up to the entry `index` of the history. */
export async function restoreVersion(index, version = getVersion()) {
  const { history } = state.model,
    currentIndex = getCurrentIndex(),
    isUndo = index < currentIndex;
  const entries = isUndo
    ? history.slice(index + 1, currentIndex + 1).reverse()
    : history.slice(currentIndex + 1, index + 1);
  const others = entries.filter((entry) => !ownVersions.includes(entry.version));
  if (isUndo && others.length && version === getVersion()) {
    const content = [
      ...others.map((entry) => `${quoteName(entry.description)} was not done in this tab.`),
      "Redo can restore it until the next edit.",
    ];
    if (!(await confirmAction("Undo a change from elsewhere?", content, "Undo"))) return;
  }
  const verb = isUndo ? "Undone" : "Redone",
    descriptions = entries.map((e) => e.description);
  const request = ["POST", isUndo ? "undo" : "redo", { query: { steps: entries.length } }];
  await runEdit(isUndo ? "Undoing…" : "Redoing…", version, request, () =>
    entries.length === 1
      ? { text: `${verb}: ${descriptions[0]}.` }
      : { text: `${verb}:`, details: descriptions },
  );
}

export const undoEdit = (version) => state.model && restoreVersion(getCurrentIndex() - 1, version);

export function initializeEdits() {
  // The buttons are not disabled during an edit, because they would lose the focus.
  document.addEventListener(
    "click",
    (event) => {
      if (!event.target.closest(".editing .edit")) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );
  let previousVersion;
  subscribe(getVersion, () => {
    if (previousVersion && state.model && !isEditing && state.retraining.state !== "running") {
      showMessage("info", `Changed elsewhere. Latest edit: ${getCurrentEntry().description}.`);
    }
    previousVersion = getVersion();
  });
}
