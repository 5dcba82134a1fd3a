// The start, progress and result of retraining.

import { sendRequest } from "./api.js";
import { confirmAction } from "./dialogs.js";
import { createEditButton, getElement } from "./dom.js";
import { recordOwnVersion, runEdit, undoEdit } from "./edits.js";
import { hideMessage, showMessage } from "./notices.js";
import { getVersion, refreshState, state, subscribe } from "./store.js";

const STAGE_TITLES = {
  Matching: "reading the images",
  Tokens: "running the backbone",
  Images: "computing the prototypes",
};
let isAwaitingResult = false,
  isOwnJob = false;
let initialVersion;

async function startRetraining() {
  const version = getVersion();
  const content = [
    "This fine-tunes the backbone on all stored images, and can take several minutes.",
    "Predictions continue with the current model, but edits are rejected until it ends. Undo reverts it.",
  ];
  if (!(await confirmAction("Retrain the model?", content, "Retrain"))) return;
  if (!(await runEdit("Starting…", version, ["POST", "retrain", {}], () => ({ text: "Started." }))))
    return;
  isAwaitingResult = isOwnJob = true;
  initialVersion = version;
  hideMessage();
  renderRetraining();
}

async function cancelRetraining() {
  await sendRequest("DELETE", "retrain").catch((error) => showMessage("error", error.message));
  await refreshState();
}

function renderRetraining() {
  const status = state.retraining,
    isRunning = status?.state === "running";
  getElement("retraining").hidden = !isRunning;
  getElement("retrain").disabled = isRunning || !state.model?.can_retrain;
  getElement("retrain-help").textContent = state.model?.can_retrain
    ? "Retraining fine-tunes the backbone on all stored images."
    : "Only a model with a pretrained backbone and stored images can retrain.";
  if (isRunning) {
    const title = STAGE_TITLES[status.stage] ?? status.stage.toLowerCase();
    getElement("retraining-stage").textContent =
      `Retraining: ${title}, ${Math.round(100 * status.fraction)}%`;
    getElement("retraining").querySelector("progress").value = status.fraction;
    if (!isAwaitingResult) initialVersion = getVersion();
    isAwaitingResult = true;
  } else if (isAwaitingResult && status) {
    showResult(status);
    isAwaitingResult = isOwnJob = false;
  }
}

function showResult({ state: outcome, version, report, error }) {
  if (outcome === "succeeded" && version === initialVersion) {
    showMessage("info", "Retraining gave the same model, so nothing was changed.");
  } else if (outcome === "succeeded") {
    if (isOwnJob) recordOwnVersion(version);
    const action = createEditButton("Undo", () => undoEdit(version));
    showMessage("success", "The model is retrained.", { details: report.notes, action });
  } else if (outcome === "failed") {
    showMessage("error", `Retraining failed. ${error}`);
  } else {
    showMessage("info", "Retraining was cancelled, and the model is unchanged.");
  }
}

export function initializeRetraining() {
  getElement("retrain").onclick = startRetraining;
  getElement("cancel-retraining").onclick = cancelRetraining;
  subscribe(() => JSON.stringify([state.retraining, getVersion()]), renderRetraining);
}
