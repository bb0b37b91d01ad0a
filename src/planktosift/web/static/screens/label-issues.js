// The library labels that `taxa check` has flagged as probably wrong.
import { getJson } from "../api.js";
import { createButton, createElement, createHeadingRow, createHint } from "../dom.js";
import { formatCount } from "../format.js";
import { createJobControl } from "../jobs.js";
import { Labeller } from "../labeller.js";
import { enqueueTask, runTask, showStatus } from "../tasks.js";

export async function renderLabelIssues(params, reload) {
  const issues = await getJson("taxa/doubted");
  const labeller = new Labeller(issues.seen);
  const imagesByLabelPair = Map.groupBy(issues.images, ({ label, suggestion }) => JSON.stringify([label, suggestion]));

  function createSection(images) {
    const [{ label, suggestion }] = images;
    const gallery = labeller.grid.addGallery(images, label);
    const tiles = labeller.grid.tiles.slice(-images.length);

    function labelRemaining(name) {
      const remainingTiles = tiles.filter((tile) => !tile.image.answer && !tile.isSelected);
      if (!remainingTiles.length) showStatus("None of these is left to answer.");
      else if (labeller.checkAllSeen(remainingTiles))
        runTask(() => labeller.saveAnswer(remainingTiles, { label: name }));
    }

    const heading = createHeadingRow(
      createElement("h3", {}, `Filed as ${label}, but like ${suggestion}`),
      createButton(`Keep as ${label}`, () => labelRemaining(label)),
      createButton(`Change to ${suggestion}`, () => labelRemaining(suggestion)),
    );
    return createElement("section", {}, heading, gallery);
  }

  const summary = issues.count
    ? `${formatCount(issues.count, "label")} may be wrong. A row's buttons act on its images that are not selected.`
    : "No doubted label is left.";
  labeller.picker.setSuggestions(issues.images.flatMap(({ label, suggestion }) => [suggestion, label]));
  const content = [
    createElement("h2", {}, "Labels that may be wrong"),
    createHint(
      "The check trains two networks, each on half of the library, and lets each judge the other half. ",
      "It takes about as long as a training. ",
      "Your corrections are saved as answers, and the library's files stay as they are.",
    ),
    await createJobControl("check", issues.checked ? "Check again" : "Check the library", () => enqueueTask(reload)),
    issues.checked && createElement("p", {}, summary),
    [...imagesByLabelPair.values()].map(createSection),
  ];
  return { content, labeller: issues.images.length ? labeller : null };
}
