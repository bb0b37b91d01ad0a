// Runs one user-initiated task at a time, and shows its result in the status bar.
import { $ } from "./dom.js";

const SLOW_TASK_MS = 1500;

let currentTask = null;

export function showStatus(message, isError = false) {
  $("#status").textContent = message ?? "";
  $("#status").className = isError ? "error" : "";
}

/** Run `task` and show the message that it returns or throws. Do nothing if another task is running. */
export function runTask(task) {
  if (currentTask) return;
  document.body.ariaBusy = true;
  const slowTimer = setTimeout(() => {
    if (!$("dialog")) showStatus("Waiting for the server…");
  }, SLOW_TASK_MS);
  currentTask = Promise.resolve()
    .then(task)
    .then(showStatus, (error) => showStatus(error.message, true))
    .finally(() => {
      clearTimeout(slowTimer);
      currentTask = null;
      document.body.ariaBusy = false;
    });
}

/** Run `task` as soon as no other task is running. */
export async function enqueueTask(task) {
  while (currentTask) await currentTask;
  runTask(task);
}
