// Idempotent saving of actions, and this tab's undo stack.
import { postJson } from "./api.js";
import { showDialog } from "./dialogs.js";
import { $, createElement } from "./dom.js";
import { requireUserName } from "./user.js";

const MAX_UNDO_ENTRIES = 100;

/**
 * The keys of an entry are stored in `sessionStorage.saves`: `action` (its id), `unconfirmed` (the serialised request,
 * until the server has responded), `place` (the URL fragment) and `state` (the screen state to restore on undo).
 */
const undoStack = JSON.parse(sessionStorage.saves ?? "[]");

export function persistUndoStack() {
  sessionStorage.saves = JSON.stringify(undoStack.slice(-MAX_UNDO_ENTRIES));
  $("#undo").disabled = !undoStack.length;
}

// crypto.randomUUID is unavailable over plain HTTP.
const generateActionId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * POST `body` to `path` as one action. A retry of an unconfirmed request reuses its action id.
 * `logHead` is the head of the log when the screen last read its answers. Undo restores `screenState`.
 * Resolve to the response, or to null if the user keeps another person's conflicting answer.
 */
export async function saveAction(path, body, logHead, screenState) {
  const userName = await requireUserName();
  const request = JSON.stringify([path, body]);
  if (undoStack.at(-1)?.unconfirmed !== request) {
    undoStack.push({ action: generateActionId(), unconfirmed: request, place: location.hash, state: screenState });
  }
  const entry = undoStack.at(-1);
  persistUndoStack();
  try {
    const response = await postJson(path, { ...body, seen: logHead, who: userName, action: entry.action });
    delete entry.unconfirmed;
    return response;
  } catch (error) {
    if (error.status) undoStack.pop();
    if (error.status !== 409) throw error;
    const { seen: currentHead } = await postJson("labels", { digests: [] });
    const shouldReplace = await showDialog(createElement("p", {}, error.message), [
      ["Keep theirs", false],
      ["Replace with mine", true],
    ]);
    return shouldReplace ? await saveAction(path, body, currentHead, screenState) : null;
  } finally {
    persistUndoStack();
  }
}

/** Undo the action `actionId`, and resolve to the server's message. */
export async function undoAction(actionId) {
  const { message } = await postJson("undo", { action: actionId, who: await requireUserName() });
  return message;
}

/** Undo this tab's last action. Resolve to its URL fragment, its screen state and the server's message. */
export async function undoLastAction() {
  if (!undoStack.length) throw new Error("This tab has nothing to undo. Earlier answers can be undone under Answers.");
  const message = await undoAction(undoStack.at(-1).action);
  const entry = undoStack.pop();
  persistUndoStack();
  return { hash: entry.place, screenState: entry.state, message };
}
