// The nearest neighbours of one image, from all samples.
import { postJson } from "../api.js";
import { createButton, createElement, createHeadingRow, createHint } from "../dom.js";
import { Labeller } from "../labeller.js";

export async function renderSimilar({ digest }) {
  const response = await postJson("similar", { digest });
  const labeller = new Labeller(response.seen);
  const [queryImage, ...neighbours] = response.images;
  labeller.picker.setSuggestions(response.images.map((image) => image.answer?.label).filter(Boolean));
  const backButton = createButton("Back", () => history.back());
  const content = [
    createHeadingRow(createElement("h2", {}, "More like this"), backButton),
    labeller.grid.addGallery([queryImage]),
    createHint(
      neighbours.length ? "From all samples, the most alike first." : "The model has not read any other image yet.",
    ),
    labeller.grid.addGallery(neighbours),
  ];
  return { content, labeller };
}
