// The entry point: navigation between the views, the header and the token.

import { hasToken, setToken } from "./api.js";
import { initializeClassView, renderClassView } from "./class-view.js";
import { initializeClassesView, renderClassesView } from "./classes-view.js";
import { requestText } from "./dialogs.js";
import { createElement, focusHeading, formatCount, getElement } from "./dom.js";
import { initializeEdits } from "./edits.js";
import { initializeFindings } from "./findings.js";
import { initializeHistoryView, renderHistoryView } from "./history-view.js";
import { initializeNotices } from "./notices.js";
import { initializePredictView, renderPredictView } from "./predict-view.js";
import { initializeRetraining } from "./retraining.js";
import { consumeToken, getRoute } from "./router.js";
import { pollState, refreshState, state, subscribe } from "./store.js";

const RENDERERS = {
  predict: renderPredictView,
  classes: renderClassesView,
  class: renderClassView,
  history: renderHistoryView,
};

function renderPage() {
  const { view } = getRoute(),
    { health, model } = state;
  for (const name of Object.keys(RENDERERS)) getElement(`${name}-view`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav [data-views]")) {
    link.ariaCurrent = link.dataset.views.split(" ").includes(view) ? "page" : null;
  }
  const summary = [model?.name, health && formatCount(health.classes, "class", "classes")];
  getElement("model-summary").textContent = summary.filter(Boolean).join(" · ");
  getElement("locked").hidden = hasToken() && !(state.isTokenRejected && view !== "predict");
  document.body.classList.toggle("authorized", Boolean(model));
  document.title = [view[0].toUpperCase() + view.slice(1), model?.name, "composite"]
    .filter(Boolean)
    .join(" · ");
  RENDERERS[view]();
}

/** Accept a new token without a reload, which would discard the user's images. */
async function promptToken() {
  const text = await requestText(
    "Enter the server's link",
    "The link, or only its token",
    "Connect",
    createElement("input"),
    () => ({ hint: "composite serve prints it when it starts." }),
  );
  if (!text) return;
  setToken(new URLSearchParams(text.split("#")[1]).get("token") ?? text);
  await refreshState();
  renderPage();
}

consumeToken();
initializeNotices();
initializeEdits();
initializePredictView();
initializeClassesView();
initializeClassView();
initializeFindings();
initializeRetraining();
initializeHistoryView();
subscribe(() => state.model ?? state.health?.version, renderPage);
for (const button of document.querySelectorAll(".enter-token")) button.onclick = promptToken;
window.onhashchange = () => {
  consumeToken();
  renderPage();
  scrollTo(0, 0);
  focusHeading();
  refreshState();
};
document.onvisibilitychange = refreshState;
renderPage();
pollState();
