// The page's copy of the server's state, which polling keeps current.

import { fetchContent, hasToken } from "./api.js";

const POLL_INTERVAL = 1500; // milliseconds

/** `model` is the response of GET /model, with `counts` as a Map. It is null without access. */
export const state = {
  health: null,
  model: null,
  retraining: null,
  isOffline: false,
  isTokenRejected: false,
};

const listeners = [];
let lastRefresh = Promise.resolve();

/** Call `listener` whenever the value of `getKey()` has changed after a refresh. */
export function subscribe(getKey, listener) {
  listeners.push({ getKey, listener, key: Symbol() });
}

export const getVersion = () => state.model?.version;

/** Update `state`. Refreshes run in order, so that an old response never replaces a newer one. */
export function refreshState() {
  lastRefresh = lastRefresh.then(fetchState).then(notifyListeners).catch(reportError);
  return lastRefresh;
}

export async function pollState() {
  if (!document.hidden) await refreshState();
  setTimeout(pollState, POLL_INTERVAL);
}

async function fetchState() {
  try {
    const retraining = hasToken() ? await fetchContent("retrain").catch(ignoreRejection) : null;
    const health = await fetchContent("health");
    let model = retraining && state.model;
    if (retraining && (model?.version !== health.version || state.isOffline)) {
      model = await fetchContent("model");
      model.counts = new Map(model.counts);
    }
    const isTokenRejected = hasToken() && !retraining;
    Object.assign(state, { health, model, retraining, isTokenRejected, isOffline: false });
  } catch {
    state.isOffline = true;
  }
}

function ignoreRejection(error) {
  if (error.status !== 401) throw error;
  return null;
}

function notifyListeners() {
  for (const entry of listeners) {
    const key = entry.getKey();
    if (key === entry.key) continue;
    entry.key = key;
    entry.listener();
  }
}
