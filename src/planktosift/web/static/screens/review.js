// The review queue, one batch of similar images at a time.
import { getJson, postJson } from "../api.js";
import { confirmAction } from "../dialogs.js";
import {
  createButton,
  createElement,
  createField,
  createHeadingRow,
  createHint,
  createLink,
  createSelect,
  setChildren,
} from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { REASON_DESCRIPTIONS } from "../images.js";
import { createJobControl } from "../jobs.js";
import { Labeller } from "../labeller.js";
import { runTask } from "../tasks.js";
import { getDigests } from "../tile-grid.js";
import { requireUserName } from "../user.js";

// An Enter within this delay after a batch is rendered was meant for the previous batch, and is ignored.
const MIN_DISPLAY_MS = 600;
const MAX_SESSION_ENTRIES = 2000;
const ORDER_OPTIONS = [
  ["quick", "Quickest first"],
  ["strange", "Strangest first"],
];

/** `later` holds deferred digests, and `refused` the [digest, class] pairs of rejected suggestions. */
const session = { order: "quick", later: [], refused: [], ...JSON.parse(sessionStorage.review ?? "{}") };

/** Fetch the next batch or, after an undo, the batch that `restoredState` describes. */
async function fetchBatch(restoredState) {
  if (restoredState) session.refused = session.refused.filter(([digest]) => !restoredState.digests.includes(digest));
  for (const key of ["later", "refused"]) session[key] = session[key].slice(-MAX_SESSION_ENTRIES);
  sessionStorage.review = JSON.stringify(session);
  const refused = {};
  for (const [digest, label] of session.refused) (refused[digest] ??= []).push(label);
  return postJson("review", { ...session, ...restoredState, refused, who: await requireUserName() });
}

export async function renderReview(params, reload, restoredState) {
  const batch = await fetchBatch(restoredState);
  const progress = createElement("span.muted", { id: "progress" });
  const renderProgress = ({ done, waiting }) =>
    setChildren(progress, `${formatNumber(done)} done, ${formatNumber(waiting)} waiting`);
  renderProgress(batch);
  if (!batch.images.length) {
    const askControl = !batch.waiting && (await createJobControl("ask", "Choose the next questions", () => reload()));
    return { content: [createElement("h2", {}, "Review"), progress, createEmptyMessage(batch.waiting), askControl] };
  }

  const suggestedLabel = batch.has_guess ? batch.suggestions[0]?.name : undefined;
  const renderedAt = performance.now();
  const labeller = new Labeller(batch.seen, batch.images[0].digest);
  const { grid, picker } = labeller;
  const gallery = grid.addGallery(batch.images, suggestedLabel);
  const getPendingTiles = () => grid.tiles.filter((tile) => !tile.image.answer && !tile.isSkipped);
  const getAcceptedTiles = () => getPendingTiles().filter((tile) => !tile.isSelected);

  function acceptSuggestion() {
    if (!suggestedLabel || !getAcceptedTiles().length) return;
    if (performance.now() - renderedAt < MIN_DISPLAY_MS || !labeller.checkAllSeen(getAcceptedTiles())) return;
    runTask(async () => {
      const rejectedDigests = getDigests(grid.selectedTiles);
      const message = await labeller.saveAnswer(getAcceptedTiles(), { label: suggestedLabel });
      session.refused.push(...rejectedDigests.map((digest) => [digest, suggestedLabel]));
      await reload();
      return message;
    });
  }

  async function skipSelected() {
    const tiles = grid.selectedTiles;
    const question = `Skip ${formatCount(tiles.length, "image")}? They get no label, and you are not asked again.`;
    if (!(await confirmAction(createElement("p", {}, question), "Skip"))) return "";
    const message = await labeller.saveAnswer(tiles, { label: null });
    for (const tile of tiles) tile.isSkipped = tile.element.hidden = true;
    await labeller.onSaved();
    return message;
  }

  function deferBatch() {
    session.later.push(...getDigests(getPendingTiles()));
    return reload();
  }

  function changeOrder(order) {
    session.order = order;
    return reload();
  }

  const saveButton = createButton("", acceptSuggestion, "button.primary");
  const selectAllButton = createButton("Select all", () => grid.setSelected(getPendingTiles()));
  const skipButton = createButton("Cannot tell", () => runTask(skipSelected));
  const deferButton = createButton("Later", () => runTask(deferBatch));
  const orderSelect = createSelect(ORDER_OPTIONS, session.order, (order) => runTask(() => changeOrder(order)));

  labeller.onEnter = acceptSuggestion;
  labeller.onSaved = async () => {
    if (!getPendingTiles().length) return reload();
    labeller.onSelectionChange();
    renderProgress(await getJson("progress"));
  };
  labeller.getScreenState = () => ({
    digests: getDigests(grid.tiles),
    selected: getDigests(grid.selectedTiles),
    suggestions: picker.suggestions,
  });
  labeller.onSelectionChange = () => {
    const acceptedCount = getAcceptedTiles().length;
    setChildren(saveButton, `Save ${acceptedCount} as ${suggestedLabel} `, createElement("kbd", {}, "Enter"));
    saveButton.disabled = !acceptedCount;
    skipButton.disabled = !grid.selectedTiles.length;
  };
  picker.setSuggestions(batch.suggestions);
  grid.setSelected(grid.tiles.filter(({ image }) => restoredState?.selected.includes(image.digest)));

  const title = createElement("h2", {}, suggestedLabel ? `Are these ${suggestedLabel}?` : "What are these?");
  const content = [
    createHeadingRow(title, progress, createField("Order", orderSelect)),
    createElement("div.row.actions", {}, suggestedLabel && saveButton, selectAllButton, skipButton, deferButton),
    createHint(
      suggestedLabel
        ? "Select those that are not. Give them another class, or leave them selected and they come back later."
        : "Select the images of one kind, and choose their class. To add a class, type its name.",
    ),
    gallery,
    createReasonList(batch.images),
    createHint(
      "Point at an image and press a class's number to label it at once. ",
      "Shift-click selects a run. Right-click enlarges.",
    ),
  ];
  return { content, labeller };
}

function createReasonList(images) {
  const items = [...Map.groupBy(images, (image) => image.reason)].map(([reason, { length }]) =>
    createElement("li", {}, `${formatCount(length, "image")}: ${REASON_DESCRIPTIONS[reason] ?? reason}`),
  );
  return createElement("div.muted", { id: "reasons" }, "Why you are asked", createElement("ul", {}, items));
}

function createEmptyMessage(pendingCount) {
  if (pendingCount) return createElement("p", {}, "Someone else has the remaining images open.");
  const samplesLink = createLink("sample", "samples");
  const answersLink = createLink("answers", "answers");
  const text = ["Nothing is waiting. You can check a ", samplesLink, ", or train on your ", answersLink, "."];
  return createElement("p", {}, text);
}
