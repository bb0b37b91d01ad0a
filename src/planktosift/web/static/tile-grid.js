// The image tiles of a screen, in one or more galleries, and their selection.
import { createElement, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { createThumbnail, listMetadata, showImageDialog } from "./images.js";

// A tile counts as seen once this fraction of it has been in the viewport.
const MIN_VISIBLE_FRACTION = 0.4;
const SCALE_BAR_PIXELS = 70;

export const viewOptions = { zoom: 0, sameSize: false, ...JSON.parse(localStorage.view ?? "{}") };

export const getDigests = (tiles) => tiles.map(({ image }) => image.digest);
const getLongestSide = ({ image }) => Math.max(image.width ?? 1, image.height ?? 1);

export class TileGrid {
  /**
   * Each has an `image`, its `element`, the `galleryLabel` under which it is shown, and the flags `isSelected`,
   * `isSeen`, `isLoaded`, `isMissing` and `isReduced`.
   */
  tiles = [];
  hoveredTile = null;
  #anchorTile = null;
  #galleries = [];
  #onSelectionChange;
  #visibilityObserver = new IntersectionObserver(
    (entries) => {
      for (const entry of entries) entry.target.tile.isSeen ||= entry.intersectionRatio >= MIN_VISIBLE_FRACTION;
    },
    { threshold: MIN_VISIBLE_FRACTION },
  );

  constructor(onSelectionChange) {
    this.#onSelectionChange = onSelectionChange;
  }

  get selectedTiles() {
    return this.tiles.filter((tile) => tile.isSelected);
  }

  /** Add a tile for each of `images`, shown under the class `galleryLabel`, and return the gallery's element. */
  addGallery(images, galleryLabel = null) {
    const tiles = images.map((image) => this.#createTile(image, galleryLabel));
    const gallery = { tiles, scaleBar: createElement("p.scale-bar") };
    this.tiles.push(...tiles);
    this.#galleries.push(gallery);
    this.#renderGallery(gallery);
    const tileElements = tiles.map((tile) => tile.element);
    return createElement("div", {}, createElement("div.gallery", {}, tileElements), gallery.scaleBar);
  }

  setSelected(tiles, isSelected = true) {
    for (const tile of tiles) tile.element.ariaPressed = tile.isSelected = isSelected;
    if (!this.selectedTiles.length) this.#anchorTile = null;
    this.#onSelectionChange();
  }

  clearSelection() {
    this.setSelected(this.tiles, false);
  }

  /** Show `answers`, keyed by digest. No tile moves, so the pointer stays over the same image. */
  updateAnswers(answers) {
    for (const tile of this.tiles) {
      const previousAnswer = tile.image.answer;
      tile.image.answer = answers[tile.image.digest] ?? null;
      if (JSON.stringify(previousAnswer) !== JSON.stringify(tile.image.answer)) renderCaption(tile);
    }
  }

  /** Store `overrides` in the view options, and render all galleries again. */
  updateViewOptions(overrides) {
    localStorage.view = JSON.stringify(Object.assign(viewOptions, overrides));
    for (const gallery of this.#galleries) this.#renderGallery(gallery);
  }

  #createTile(image, galleryLabel) {
    const element = createElement("button.tile", { type: "button", ariaPressed: false });
    const tile = { image, galleryLabel, element };
    const handleEnter = () => {
      this.hoveredTile = tile;
      tile.isSeen = true;
    };
    const handleLeave = () => {
      if (this.hoveredTile === tile) this.hoveredTile = null;
    };
    Object.assign(element, {
      tile,
      onclick: (event) => this.#handleClick(tile, event.shiftKey),
      ondblclick: () => showImageDialog(image),
      oncontextmenu: (event) => {
        event.preventDefault();
        showImageDialog(image);
      },
      onpointerenter: handleEnter,
      onfocus: handleEnter,
      onpointerleave: handleLeave,
      onblur: handleLeave,
    });
    this.#visibilityObserver.observe(element);
    return tile;
  }

  /** Toggle `tile`. With `isRange`, select from it to the last clicked tile, or else to the end of its gallery. */
  #handleClick(tile, isRange) {
    let range = [tile];
    if (isRange) {
      const anchor = this.#anchorTile ?? this.#galleries.find(({ tiles }) => tiles.includes(tile)).tiles.at(-1);
      const [firstIndex, lastIndex] = [tile, anchor].map((end) => this.tiles.indexOf(end)).sort((a, b) => a - b);
      range = this.tiles.slice(firstIndex, lastIndex + 1);
    }
    this.#anchorTile = tile;
    this.setSelected(range, isRange || !tile.isSelected);
  }

  // One scale per gallery preserves relative sizes. Only an image that would exceed `maxSide` is reduced further.
  #renderGallery({ tiles, scaleBar }) {
    const isSameSize = viewOptions.sameSize || tiles.some(({ image }) => !image.width);
    const sides = tiles.map(getLongestSide).sort((a, b) => a - b);
    const targetSide = (innerWidth < 700 ? 68 : 96) * 1.3 ** viewOptions.zoom;
    const maxSide = 3 * targetSide;
    const getQuantile = (fraction) => sides[Math.floor(fraction * sides.length)];
    const galleryScale = Math.min(targetSide / getQuantile(0.5), maxSide / getQuantile(0.95));
    for (const tile of tiles) {
      const side = getLongestSide(tile);
      const scale = isSameSize ? (0.85 * targetSide) / side : Math.min(galleryScale, maxSide / side);
      tile.isReduced = !isSameSize && scale < 0.99 * galleryScale;
      const thumbnail = createThumbnail(tile.image, scale);
      thumbnail.onload = () => (tile.isLoaded = true);
      thumbnail.onerror = () => {
        tile.isMissing = true;
        renderCaption(tile);
      };
      setChildren(tile.element, thumbnail, createElement("span"));
      renderCaption(tile);
    }
    setChildren(scaleBar, tiles.length > 0 && !isSameSize && createScaleBar(tiles, galleryScale));
  }
}

/** Return the bar and its text: in µm if all `tiles` have the same pixel size, and in pixels otherwise. */
function createScaleBar(tiles, scale) {
  const [firstPixelUm, ...otherPixelSizes] = new Set(tiles.map(({ image }) => image.pixel_um));
  const pixelUm = (!otherPixelSizes.length && firstPixelUm) || null;
  const length = 10 ** Math.round(Math.log10((SCALE_BAR_PIXELS / scale) * (pixelUm ?? 1)));
  const bar = createElement("i");
  bar.style.width = `${(length / (pixelUm ?? 1)) * scale}px`;
  return [bar, `${formatNumber(length)} ${pixelUm ? "µm" : "pixels"}`];
}

function renderCaption({ image, galleryLabel, isReduced, isMissing, element }) {
  const label = image.answer?.label ?? image.validated;
  element.title = listMetadata(image)
    .map((pair) => pair.join(": "))
    .join("\n");
  if (label) {
    element.dataset.state = label === galleryLabel ? "confirmed" : "relabelled";
    element.lastChild.textContent = label === galleryLabel ? "✓" : label;
  } else {
    element.dataset.state = "";
    element.lastChild.textContent = isMissing ? "no file" : isReduced ? "reduced" : "";
  }
}
