// One sample: its images by class, for correction and sign-off.
import { saveAction, undoAction } from "../actions.js";
import { postJson } from "../api.js";
import { confirmAction } from "../dialogs.js";
import {
  createButton,
  createElement,
  createHeadingRow,
  createHint,
  createLink,
  omitEmpty,
  setChildren,
} from "../dom.js";
import { Filters } from "../filters.js";
import { formatCount, formatLocation, formatNumber, formatTime } from "../format.js";
import { Labeller } from "../labeller.js";
import { createNotice } from "../notices.js";
import { runTask, showStatus } from "../tasks.js";
import { getDigests } from "../tile-grid.js";
import { requireUserName } from "../user.js";

const KIND_ORDER = ["taxon", "unknown", "junk"];
// This many suggestions keep their shortcut keys. The others depend on the selection.
const FIXED_SUGGESTION_COUNT = 3;
const MAX_JUNK_SUGGESTIONS = 2;

export async function renderSample(params, reload) {
  const response = await postJson("sample", omitEmpty(params));
  const { sample, label: filterLabel } = response;
  const labeller = new Labeller(response.seen);
  const { grid, picker } = labeller;
  const imagesByClass = Map.groupBy(response.images, (image) => image.likeliest);
  const unknownLabel = response.counts.find((row) => row.kind === "unknown").label;
  /** Functions that render a part of the screen from `counts` and `sign_offs`. They run after each answer. */
  const countListeners = [];

  // In the functions below, a null `label` stands for the whole sample.
  const getUnansweredTiles = (label) =>
    grid.tiles.filter(
      ({ image, galleryLabel }) =>
        galleryLabel && (!label || galleryLabel === label) && !image.answer && !image.validated,
    );

  async function signOff(label) {
    const tiles = getUnansweredTiles(label);
    const images = formatCount(tiles.length, "image");
    const effect = `${images} will get the class that they are shown under, as your answer. `;
    const question = [
      createElement("h2", {}, `Sign off ${label ?? "the whole sample"} as ${await requireUserName()}?`),
      createElement("p", {}, tiles.length > 0 && effect, "You can undo this."),
    ];
    if (!(await confirmAction(question, "Sign off"))) return "";
    const tilesByClass = Map.groupBy(tiles, (tile) => tile.galleryLabel);
    const shown = Object.fromEntries([...tilesByClass].map(([name, classTiles]) => [name, getDigests(classTiles)]));
    const result = await saveAction("sample/sign", { number: sample.number, label, shown }, labeller.logHead, null);
    if (result?.left === 0) {
      await labeller.refreshAnswers();
      await labeller.onSaved();
      return `Signed off ${label ?? sample.sample}.`;
    }
    await reload({ keepScroll: !filterLabel });
    if (!result) return "Kept the other answers.";
    return `Saved. To finish, look at the other ${formatCount(result.left, "image")} and sign off again.`;
  }

  function requestSignOff(label) {
    if (grid.selectedTiles.length) {
      return showStatus("Some images are still selected. Give them a class, or clear the selection.");
    }
    const [unknownTile] = getUnansweredTiles(unknownLabel);
    if (!label && unknownTile) {
      unknownTile.element.scrollIntoView();
      return showStatus("First give the unknown images a class. A junk class will do.");
    }
    if (labeller.checkAllSeen(getUnansweredTiles(label))) runTask(() => signOff(label));
  }

  async function undoSignOff(actionId) {
    const message = await undoAction(actionId);
    await reload({ keepScroll: true });
    return message;
  }

  /** Create the element that shows who has signed off `label` and, if `canSignOff`, the button to do so. */
  function createSignOffControl(label, canSignOff) {
    const control = createElement("span.row");
    const button = label
      ? createButton("Sign off", () => requestSignOff(label))
      : createButton("Sign off the sample", () => requestSignOff(label), "button.primary");
    countListeners.push(({ counts, sign_offs }) => {
      const latest = sign_offs.find((entry) => entry.label === label || entry.label === null);
      if (!latest) return setChildren(control, canSignOff && button);
      const unansweredCount = counts
        .filter((row) => !label || row.label === label)
        .reduce((sum, row) => sum + row.open, 0);
      const suffix = unansweredCount ? `. ${formatCount(unansweredCount, "image")} since` : "";
      setChildren(
        control,
        createElement("span.success", {}, `✓ Signed off by ${latest.who}, ${latest.time}${suffix}`),
        latest.label === label && createButton("Undo", () => runTask(() => undoSignOff(latest.action))),
        canSignOff && unansweredCount > 0 && button,
      );
    });
    return control;
  }

  function createClassSection({ label, kind, images: imageCount }) {
    const images = imagesByClass.get(label) ?? [];
    const estimate = createElement("span.estimate");
    countListeners.push(({ counts }) =>
      setChildren(estimate, formatEstimate(counts.find((row) => row.label === label))),
    );
    const canSignOff = images.length === imageCount || label === filterLabel;
    const title = createElement(
      "h3",
      {},
      label === filterLabel ? label : createLink(label, "sample", { number: sample.number, label }),
      kind === "junk" && createElement("small", {}, " junk"),
    );
    const tools = kind !== "group" && [
      images.length > 0 && createButton("Select all", () => grid.setSelected(getUnansweredTiles(label))),
      kind !== "unknown" && createSignOffControl(label, canSignOff),
    ];
    const truncationHint =
      images.length < imageCount &&
      createHint(
        `These are the ${formatNumber(images.length)} most doubtful of ${formatNumber(imageCount)}.`,
        !canSignOff && " Open the class to see more.",
      );
    const heading = createHeadingRow(createElement("div.row", {}, title, estimate), tools);
    return createElement("section", {}, heading, grid.addGallery(images, label), truncationHint);
  }

  const classRows = response.counts
    .filter((row) => imagesByClass.has(row.label) || row.label === filterLabel)
    .sort((a, b) => KIND_ORDER.indexOf(a.kind) - KIND_ORDER.indexOf(b.kind) || b.adjusted - a.adjusted);
  const classOptions = [
    ["", "All classes"],
    ...response.counts.map((row) => [row.label, row.images ? `${row.label} (${row.images})` : row.label]),
  ];
  const classDropdown = new Filters("sample", params).createDropdown("Show", "label", classOptions, filterLabel);
  const showsAllObjects = !filterLabel && response.images.length === sample.objects;
  const content = [
    createHeadingRow(createElement("h2", {}, sample.sample), classDropdown),
    createHint(formatMetadata(sample)),
    response.notices.map(createNotice),
    createHint("The most doubtful come first. Select the wrong ones, and give them their class."),
    !filterLabel && createElement("div.row.actions", {}, createSignOffControl(null, showsAllObjects)),
    classRows.map(createClassSection),
    response.candidates.length > 0 &&
      createElement(
        "section",
        {},
        createElement("h3", {}, `Counted as something else, but may be ${filterLabel}`),
        grid.addGallery(response.candidates),
      ),
  ];

  picker.setSuggestions(listInitialSuggestions(response.counts, filterLabel));
  labeller.onSelectionChange = () => {
    const alternatives = grid.selectedTiles.flatMap(({ image }) => image.alternatives);
    if (!alternatives.length) return;
    const fixedSuggestions = picker.suggestions.slice(0, FIXED_SUGGESTION_COUNT);
    picker.setSuggestions([...fixedSuggestions, ...alternatives, ...picker.suggestions]);
  };
  const renderCounts = (counts) => countListeners.forEach((listener) => listener(counts));
  labeller.onSaved = async () => renderCounts(await postJson("sample/counts", { number: sample.number }));
  renderCounts(response);
  return { content, labeller };
}

/** Return `filterLabel`, the most frequent junk classes, and then the taxa by frequency. */
function listInitialSuggestions(counts, filterLabel) {
  const presentRows = counts.filter((row) => row.images).sort((a, b) => b.images - a.images);
  return [
    ...counts.filter((row) => row.label === filterLabel && ["taxon", "junk"].includes(row.kind)),
    ...presentRows.filter((row) => row.kind === "junk").slice(0, MAX_JUNK_SUGGESTIONS),
    ...presentRows.filter((row) => row.kind === "taxon"),
  ].map((row) => row.label);
}

function formatMetadata(sample) {
  const parts = [
    formatTime(sample.time),
    formatLocation(sample),
    sample.volume_ml ? `${sample.volume_ml.toLocaleString("en")} ml` : "No volume",
    formatCount(sample.objects, "object"),
    sample.remarks,
  ];
  return parts.filter(Boolean).join(" · ");
}

function formatEstimate(row) {
  if (!row) return "";
  const formatInterval = (suffix) =>
    `(${formatNumber(row[`adjusted_low${suffix}`])} to ${formatNumber(row[`adjusted_high${suffix}`])})`;
  const total = `${formatNumber(Math.round(10 * row.adjusted) / 10)} in the sample ${formatInterval("")}`;
  if (row.adjusted_per_l == null) return total;
  return `${total}, ${formatNumber(row.adjusted_per_l)} per litre ${formatInterval("_per_l")}`;
}
