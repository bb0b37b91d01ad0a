// Renders the screen that the URL fragment names, and dispatches key events to it.
import { persistUndoStack, undoLastAction } from "./actions.js";
import { postJson } from "./api.js";
import { $, createButton, createElement, setChildren } from "./dom.js";
import { renderAnswers } from "./screens/answers.js";
import { renderLabelIssues } from "./screens/label-issues.js";
import { renderReview } from "./screens/review.js";
import { renderSample } from "./screens/sample.js";
import { renderSamples } from "./screens/samples.js";
import { renderSeries } from "./screens/series.js";
import { renderSimilar } from "./screens/similar.js";
import { renderTaxa } from "./screens/taxa.js";
import { renderTaxon } from "./screens/taxon.js";
import { enqueueTask, runTask } from "./tasks.js";
import { promptUserName, renderUserName } from "./user.js";

// A renderer receives the fragment's query parameters, `reload`, and the screen state that an undo restores.
// It resolves to `content` and, if the screen shows images, `labeller`.
const RENDERERS = {
  review: renderReview,
  samples: renderSamples,
  sample: renderSample,
  similar: renderSimilar,
  series: renderSeries,
  taxa: renderTaxa,
  taxon: renderTaxon,
  doubted: renderLabelIssues,
  answers: renderAnswers,
};
const PARENT_TABS = { taxon: "taxa", doubted: "taxa", sample: "samples", similar: "samples" };

let activeLabeller = null;

async function renderScreen({ screenState, keepScroll = false } = {}) {
  const [, requestedName, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const name = Object.hasOwn(RENDERERS, requestedName) ? requestedName : "review";
  for (const tab of $("nav").children) tab.ariaCurrent = tab.hash === `#${PARENT_TABS[name] ?? name}` ? "page" : null;
  const scrollTop = keepScroll ? $("main").scrollTop : 0;
  try {
    // GET requests do not write, so answers from other processes are applied to the queue first.
    await postJson("sync");
    const screen = await RENDERERS[name](Object.fromEntries(new URLSearchParams(query)), renderScreen, screenState);
    await screen.labeller?.mount();
    activeLabeller = screen.labeller ?? null;
    setChildren($("main"), screen.content);
  } catch (error) {
    activeLabeller = null;
    const retryButton = createButton("Try again", () => runTask(renderScreen));
    setChildren($("main"), createElement("p.note", {}, error.message), retryButton);
  }
  $("aside").hidden = !activeLabeller;
  $("main").scrollTop = scrollTop;
  $("main").focus({ preventScroll: true });
}

async function undoAndRestoreScreen() {
  const { hash, screenState, message } = await undoLastAction();
  const isCurrentScreen = hash === location.hash;
  if (!isCurrentScreen) history.pushState(null, "", hash || "#review");
  await renderScreen({ screenState, keepScroll: isCurrentScreen });
  return message;
}

/** Return whether the focused element `target` handles `key` itself. */
function isHandledNatively({ target, key }) {
  if (target.matches("input, select")) return true;
  if (target.matches(".tile")) return key === " ";
  return target.matches("button, a, summary") && (key === "Enter" || key === " ");
}

document.onkeydown = (event) => {
  if ($("dialog") || event.isComposing || event.altKey || isHandledNatively(event)) return;
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (isUndo && !event.repeat) runTask(undoAndRestoreScreen);
  if (isUndo || activeLabeller?.handleKey(event)) event.preventDefault();
};

// A button that kept the focus after a click would consume the next Enter.
document.onmousedown = ({ target }) => {
  if (!target.closest("button") || $("dialog")) return;
  setTimeout(() => {
    if (document.activeElement.matches("button") && !$("dialog")) $("main").focus({ preventScroll: true });
  });
};

window.onhashchange = () => {
  $("dialog")?.close();
  enqueueTask(renderScreen);
};
$("#undo").onclick = () => runTask(undoAndRestoreScreen);
$("#user").onclick = () =>
  runTask(async () => {
    await promptUserName();
    await renderScreen({ keepScroll: true });
  });
renderUserName();
persistUndoStack();
runTask(renderScreen);
