// A single image: its thumbnail, and the dialog with its metadata.
import { showDialog } from "./dialogs.js";
import { createElement, createLink } from "./dom.js";
import { formatNumber, formatPercent, formatTime } from "./format.js";

export const REASON_DESCRIPTIONS = {
  limit: "It may be a taxon whose count is close to its limit.",
  count: "The model is unsure of it, so your answer improves the counts.",
  newcomer: "It may be a taxon that is new in the samples.",
  audit: "It was drawn at random, to measure how wrong the counts are.",
  strange: "It is unlike anything that the model has learned.",
  unsure: "The model cannot decide between classes.",
  "odd junk": "The model calls it junk, but it is unlike the usual junk.",
  random: "It was drawn at random, to estimate accuracy.",
  uncertainty: "The model cannot decide between classes.",
  diversity: "It adds variety to the labelled images.",
  unknown_unknown: "The model is sure, but the image is unlike its class.",
};

const getImageUrl = (image) => `api/pictures/${image.digest}`;

/** Create an img element at `scale` times the image's size. An image of unknown size is `scale` pixels square. */
export function createThumbnail(image, scale) {
  const [width, height] = [image.width ?? 1, image.height ?? 1].map((side) => Math.max(1, Math.round(side * scale)));
  // `loading` must be set before `src`.
  const properties = { width, height, alt: image.id ?? "", draggable: false, loading: "lazy", src: getImageUrl(image) };
  return createElement("img", properties);
}

export function createExamples(images) {
  const thumbnails = images.map((image) =>
    Object.assign(createThumbnail(image, 1), { title: "Enlarge", onclick: () => showImageDialog(image) }),
  );
  return createElement("span.examples", {}, thumbnails);
}

function formatSize({ width, height, pixel_um, length_um }) {
  if (!width) return length_um && `${formatNumber(length_um)} µm long`;
  const pixels = `${width} × ${height} pixels`;
  return pixel_um ? `${formatNumber(width * pixel_um)} × ${formatNumber(height * pixel_um)} µm (${pixels})` : pixels;
}

function formatPrediction({ verdict, label, confidence }) {
  if (confidence == null || !label) return null;
  if (verdict === "unknown") return `Unknown. The nearest class is ${label}.`;
  return `${label}, ${formatPercent(100 * confidence)} sure`;
}

/** Return the [name, text] pairs of the metadata that `image` has. */
export function listMetadata(image) {
  const { answer, likeliest, probability } = image;
  return [
    ["Image", image.id],
    ["Sample", image.sample],
    ["Date", image.time && formatTime(image.time)],
    ["Size", formatSize(image)],
    ["The model says", formatPrediction(image)],
    ["Counted as", !answer && likeliest && `${likeliest}, ${formatPercent(100 * probability)} sure`],
    ["Validated in EcoTaxa", image.validated],
    ["Why it was asked", REASON_DESCRIPTIONS[image.reason] ?? image.reason],
    ["Answer", answer && `${answer.label}, by ${answer.who} on ${answer.time}`],
  ].filter(([, value]) => value);
}

export function showImageDialog(image) {
  const entries = listMetadata(image).map(([name, value]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, value),
  ]);
  const enlarged = createElement("img.enlarged", { src: getImageUrl(image), alt: "" });
  const links = image.number && [
    createLink("More like this", "similar", { digest: image.digest }),
    createLink("Its sample", "sample", { number: image.number }),
  ];
  showDialog([enlarged, createElement("dl", {}, entries), createElement("p.row", {}, links)], [], "Close");
}
