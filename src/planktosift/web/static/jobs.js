// A button that starts a background job, with the job's state and output.
import { getJson, postJson } from "./api.js";
import { createButton, createElement } from "./dom.js";
import { runTask } from "./tasks.js";

const POLL_INTERVAL_MS = 1500;
const STATE_MESSAGES = {
  idle: "",
  running: "Running. You can go on working meanwhile.",
  done: "Finished.",
  failed: "It failed:",
};

/** Create the control of the job `name`. `getOptions` returns the request body; `onDone` runs when the job succeeds. */
export async function createJobControl(name, buttonText, onDone, getOptions = () => ({})) {
  const path = `jobs/${name}`;
  const stateText = createElement("span.muted");
  const output = createElement("pre");
  const startButton = createButton(buttonText, () =>
    runTask(async () => renderStatus(await postJson(path, getOptions()))),
  );

  function renderStatus(status) {
    const hasJustFinished = startButton.disabled && status.state === "done";
    startButton.disabled = status.state === "running";
    stateText.textContent = STATE_MESSAGES[status.state];
    output.textContent = status.output;
    if (hasJustFinished) onDone();
    if (startButton.disabled) setTimeout(pollStatus, POLL_INTERVAL_MS);
  }

  async function pollStatus() {
    if (!startButton.isConnected) return;
    renderStatus(await getJson(path).catch((error) => ({ state: "failed", output: error.message })));
  }

  renderStatus(await getJson(path));
  return createElement("div.job", {}, createElement("p.row", {}, startButton, stateText), output);
}
