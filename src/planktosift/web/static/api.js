// The HTTP client.
import { omitEmpty } from "./dom.js";

const REQUEST_TIMEOUT_MS = 30000;
const NO_RESPONSE_MESSAGE =
  "The server does not answer. Check that Planktosift is running, then try again. Nothing is saved twice.";

/** `status` is undefined if the outcome is unknown: the server may still have committed the request. */
class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function sendRequest(path, options) {
  let response;
  let text;
  try {
    response = await fetch(`api/${path}`, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    text = await response.text();
  } catch {
    throw new RequestError(NO_RESPONSE_MESSAGE);
  }
  if (response.status === 401) throw new RequestError("The token has changed. Reload the page.", 401);
  if (response.status >= 500) throw new RequestError("The server has failed. Its output says why.");
  if (!response.ok) throw new RequestError(text, response.status);
  return JSON.parse(text);
}

/** Send a GET request. `params` is an object, or an array of [name, value] pairs if a name repeats. */
export function getJson(path, params = {}) {
  const query = new URLSearchParams(Array.isArray(params) ? params : omitEmpty(params));
  return sendRequest(query.size ? `${path}?${query}` : path);
}

export const postJson = (path, body = {}) =>
  sendRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
