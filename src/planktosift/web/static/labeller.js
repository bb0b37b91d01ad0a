// The labelling controller of every screen: select or hover over images, then choose a class.
import { saveAction } from "./actions.js";
import { postJson } from "./api.js";
import { ClassPicker, confirmNewClass } from "./class-picker.js";
import { $, createButton, createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { showImageDialog } from "./images.js";
import { enqueueTask, showStatus } from "./tasks.js";
import { getDigests, TileGrid, viewOptions } from "./tile-grid.js";

const MAX_ZOOM = 4;

export class Labeller {
  // Hooks that a screen may replace. An undo restores the value of `getScreenState`.
  onSelectionChange = () => {};
  onSaved = async () => {};
  onEnter = () => {};
  getScreenState = () => null;

  #selectionCount = createElement("span", { id: "selected" });
  #selectionButtons = [
    createButton("Clear", () => this.grid.clearSelection()),
    createButton("Enlarge", () => showImageDialog(this.grid.selectedTiles[0].image)),
  ];

  /** `logHead` is the head of the log when the images were read. Examples resemble the image `referenceDigest`. */
  constructor(logHead, referenceDigest) {
    this.logHead = logHead;
    this.grid = new TileGrid(() => this.#handleSelectionChange());
    this.picker = new ClassPicker(
      (name, isNew) => this.#chooseClass(this.grid.selectedTiles, name, isNew),
      referenceDigest,
    );
  }

  /** Render the side panel. Call this after the screen has added its galleries. */
  async mount() {
    await this.refreshAnswers();
    const sameSizeInput = createElement("input", { type: "checkbox", checked: viewOptions.sameSize });
    sameSizeInput.onchange = () => {
      sameSizeInput.blur();
      this.grid.updateViewOptions({ sameSize: sameSizeInput.checked });
    };
    const viewControls = [
      createElement("button", { ariaLabel: "Smaller", onclick: () => this.#changeZoom(-1) }, "−"),
      createElement("button", { ariaLabel: "Larger", onclick: () => this.#changeZoom(1) }, "+"),
      createElement("label", {}, sameSizeInput, "Same size"),
    ];
    const tools = [this.#selectionCount, this.#selectionButtons, createElement("span.view-options", {}, viewControls)];
    setChildren($("aside"), createElement("p.row.tools", {}, tools), this.picker.elements);
    $("aside").hidden = false;
    this.#handleSelectionChange();
  }

  async refreshAnswers() {
    const response = await postJson("labels", { digests: getDigests(this.grid.tiles) });
    this.logHead = response.seen;
    this.picker.classes = response.classes;
    this.grid.updateAnswers(response.answers);
  }

  /** Save `answer` for `tiles` and resolve to a status message. A null `answer.label` skips. Call this in a task. */
  async saveAnswer(tiles, answer) {
    const digests = [...new Set(getDigests(tiles))];
    const response = await saveAction("answers", { digests, ...answer }, this.logHead, this.getScreenState());
    await this.refreshAnswers();
    this.grid.setSelected(tiles, false);
    if (!response) return "Kept the other answers.";
    if (!response.label) return `Skipped ${formatCount(digests.length, "image")}.`;
    this.picker.addSuggestion(response.label);
    return `Saved ${digests.length} as ${response.label}.`;
  }

  /** Return whether all `tiles` have been loaded and seen. If not, show why, and scroll to the first unseen tile. */
  checkAllSeen(tiles) {
    const missingCount = tiles.filter((tile) => tile.isMissing).length;
    if (missingCount) {
      const images = formatCount(missingCount, "image");
      showStatus(`The files of ${images} cannot be read any more, so they cannot be answered.`);
      return false;
    }
    const unseenTiles = tiles.filter((tile) => !tile.isSeen || !tile.isLoaded);
    if (!unseenTiles.length) return true;
    unseenTiles[0].element.scrollIntoView();
    showStatus(`You have not seen ${formatCount(unseenTiles.length, "image")} of these yet. Look, then try again.`);
    return false;
  }

  /** Return whether the key was consumed. Letters only search, so a name typed at the wrong moment saves nothing. */
  handleKey({ key, ctrlKey, metaKey, repeat }) {
    const { grid, picker } = this;
    const targetTiles = grid.selectedTiles.length ? grid.selectedTiles : [grid.hoveredTile].filter(Boolean);
    if (ctrlKey || metaKey) {
      if (key !== "a") return false;
      const unansweredTiles = grid.tiles.filter(({ image }) => !image.answer);
      grid.setSelected(unansweredTiles.length ? unansweredTiles : grid.tiles);
    } else if (/^[1-9]$/.test(key)) {
      if (!repeat && picker.suggestions[key - 1]) this.#chooseClass(targetTiles, picker.suggestions[key - 1]);
    } else if (/^[\p{L}0]$/u.test(key)) {
      grid.setSelected(targetTiles);
      picker.searchInput.focus();
      return false;
    } else if (key === "/") {
      picker.searchInput.focus();
    } else if (key === "Enter") {
      if (!repeat) this.onEnter();
    } else if (key === "Escape") {
      grid.clearSelection();
    } else if (key === " " && grid.hoveredTile) {
      showImageDialog(grid.hoveredTile.image);
    } else if (key === "+" || key === "=" || key === "-") {
      this.#changeZoom(key === "-" ? -1 : 1);
    } else {
      return false;
    }
    return true;
  }

  #changeZoom(step) {
    this.grid.updateViewOptions({ zoom: Math.max(-MAX_ZOOM, Math.min(MAX_ZOOM, viewOptions.zoom + step)) });
  }

  #chooseClass(tiles, name, isNew = false) {
    if (!tiles.length) return showStatus("First select the images that should get this class.");
    if (!this.checkAllSeen(tiles)) return;
    this.picker.clearSearch();
    // The task is enqueued, so that an answer given while the previous one is being saved is not dropped.
    enqueueTask(async () => {
      const answer = isNew ? await confirmNewClass(name) : { label: name };
      if (!answer) return "";
      if (tiles.every(({ image }) => image.answer?.label === answer.label)) {
        this.grid.setSelected(tiles, false);
        return `Saved ${tiles.length} as ${answer.label}.`;
      }
      const message = await this.saveAnswer(tiles, answer);
      await this.onSaved();
      return message;
    });
  }

  #handleSelectionChange() {
    const selectedCount = this.grid.selectedTiles.length;
    this.#selectionCount.textContent = `${selectedCount} selected`;
    for (const button of this.#selectionButtons) button.disabled = !selectedCount;
    this.onSelectionChange();
  }
}
