// Requests to the server, and the token.

const TOKEN_KEY = `composite-token:${location.pathname}`;

/** Storage can be disabled, and the page then works until it is reloaded. */
export function readSession(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

export function writeSession(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {}
}

let token = readSession(TOKEN_KEY);

export const hasToken = () => Boolean(token);

export function setToken(value) {
  token = value;
  writeSession(TOKEN_KEY, value);
}

/** `status` is 0 if no response arrived. `isConflict`: the edit was based on an old version. */
export class RequestError extends Error {
  constructor(status, message, isConflict = false) {
    super(message);
    Object.assign(this, { status, isConflict });
  }
}

/** Return `{content, version}`. `body` is a FormData, or a value to send as JSON. */
export async function sendRequest(method, path, { query, body } = {}) {
  // A header cannot hold other characters, and no valid token has any.
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  let response, content;
  try {
    response = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {
      method,
      headers,
      body,
    });
    const isJson = response.headers.get("Content-Type") === "application/json";
    content = await (isJson && response.status !== 204 ? response.json() : response.blob());
  } catch {
    throw new RequestError(0, "The server cannot be reached.");
  }
  if (response.ok) return { content, version: response.headers.get("Model-Version") };
  throw new RequestError(response.status, describeFailure(response, content), "version" in content);
}

export const fetchContent = async (path, query) =>
  (await sendRequest("GET", path, { query })).content;

export function buildForm(files, fields = {}) {
  const form = new FormData();
  for (const file of files) form.append("file", file);
  for (const [key, value] of Object.entries(fields)) form.append(key, value);
  return form;
}

function describeFailure({ status }, { detail }) {
  if (status === 401) return "This requires the link that the server printed at its latest start.";
  if (Array.isArray(detail))
    return detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ");
  return detail ?? `The server failed with HTTP status ${status}.`;
}
