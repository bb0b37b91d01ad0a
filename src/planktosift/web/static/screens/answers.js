// The logged actions, the audited error of the counts, and the champion.
import { undoAction } from "../actions.js";
import { getJson } from "../api.js";
import { confirmAction } from "../dialogs.js";
import { createButton, createElement, createHeadingRow, createHint, createLink } from "../dom.js";
import { Filters } from "../filters.js";
import { formatCount, formatNumber, formatPercent } from "../format.js";
import { createJobControl } from "../jobs.js";
import { Labeller } from "../labeller.js";
import { enqueueTask, runTask } from "../tasks.js";

const MAX_LABELS_IN_TITLE = 4;
const IMAGE_PAGE_SIZE = 500;

export async function renderAnswers(params, reload) {
  const [response, model] = await Promise.all([getJson("answers", params), getJson("model")]);
  const { actions } = response;
  const labeller = new Labeller(response.seen);
  const { day, who, label } = params;
  const filters = new Filters("answers", { day, who, label });
  const createFilter = (text, name, options) => filters.createDropdown(text, name, [["", "All"], ...options]);

  async function confirmUndo(action) {
    const answers = formatCount(action.images, "answer");
    const question = `Take back all ${answers} of this ${action.origin}? What they replaced counts again.`;
    if (!(await confirmAction(createElement("p", {}, question), "Take back"))) return "";
    const message = await undoAction(action.action);
    await reload({ keepScroll: true });
    return message;
  }

  function createActionSection(action) {
    const { label_counts: labelCounts, pictures: images } = action;
    const summaries = labelCounts.map((entry) => `${formatNumber(entry.images)} ${entry.label ?? "skipped"}`);
    const title =
      summaries.slice(0, MAX_LABELS_IN_TITLE).join(", ") + (summaries.length > MAX_LABELS_IN_TITLE ? ", …" : "");
    const provenance = [`${action.time}, ${action.who}`, action.origin, action.note].filter(Boolean).join(" · ");
    const undoControl = action.undone_by
      ? createElement("b", {}, `Undone by ${action.undone_by}`)
      : createButton("Undo", () => runTask(() => confirmUndo(action)));
    const matchCount = labelCounts.reduce((sum, entry) => sum + entry.images, 0);
    const expandedParams = { label, action: action.action, limit: images.length + IMAGE_PAGE_SIZE };
    return createElement(
      "section",
      {},
      createHeadingRow(
        createElement("h3", {}, title || "No new answers"),
        createElement("span.muted", {}, provenance),
        undoControl,
      ),
      labeller.grid.addGallery(images, labelCounts.length === 1 ? labelCounts[0].label : null),
      matchCount > images.length &&
        createElement("p", {}, createLink(`Show more of these ${formatNumber(matchCount)}`, "answers", expandedParams)),
    );
  }

  const usedLabels = actions.flatMap((action) => action.label_counts.map((entry) => entry.label));
  labeller.picker.setSuggestions(usedLabels.filter(Boolean));
  const onJobDone = () => enqueueTask(() => reload({ keepScroll: true }));
  const cards = [await createErrorCard(model, onJobDone), await createChampionCard(model, onJobDone)];
  const content = [
    createElement("div.cards", {}, cards),
    createElement("h2", {}, "Answers"),
    createElement(
      "div.row",
      {},
      createFilter("Day", "day", response.days),
      createFilter("Person", "who", response.people),
      createFilter("Class", "label", response.classes),
    ),
    createHint(
      actions.length ? "To correct an answer, select its image and choose a class." : "There are no such answers.",
    ),
    actions.map(createActionSection),
    response.more &&
      createElement(
        "p",
        {},
        createLink("Earlier answers", "answers", { day, who, label, before: actions.at(-1).number }),
      ),
  ];
  return { content, labeller: actions.length ? labeller : null };
}

async function createErrorCard({ accuracy }, onJobDone) {
  const content = [createElement("h3", {}, "Error of the counts")];
  // A report of an earlier release has no `measured`.
  if (!(accuracy?.measured ?? accuracy?.error != null)) {
    content.push(createHint("Not measured yet. It needs your answers to the images that Review draws at random."));
  } else {
    const [previous, current] = accuracy.history.slice(-2);
    const newAnswerCount = current?.answers - previous?.answers;
    content.push(
      createElement("strong", {}, formatPercent(accuracy.error)),
      createHint(
        `Of every 100 organisms, about ${Math.round(accuracy.error)} are missed or counted wrongly `,
        `(${formatPercent(accuracy.error_low)} to ${formatPercent(accuracy.error_high)}), `,
        `judging by ${formatCount(accuracy.audited, "random image")}. `,
        newAnswerCount > 0 &&
          `Before the last ${formatCount(newAnswerCount, "answer")} it was ${formatPercent(previous.error)}. `,
        accuracy.answers_needed > 0 &&
          `About ${formatCount(accuracy.answers_needed, "more answer")} would bring it under 10%.`,
      ),
    );
  }
  const jobControl = await createJobControl("report", "Count again with the latest answers", onJobDone);
  return createElement("div", {}, content, jobControl);
}

async function createChampionCard({ champion, new_labels: newLabelCount }, onJobDone) {
  const heading = createElement("h3", {}, "The model in use");
  const newLabels = formatCount(newLabelCount, "label");
  if (!champion) {
    const hint = createHint(`There is none yet. You have given ${newLabels}.`);
    return createElement("div", {}, heading, hint, await createJobControl("learn", "Train the first model", onJobDone));
  }
  const reportLink = createElement("a", { href: "reports/evaluation", target: "_blank" }, "Latest training report");
  return createElement(
    "div",
    {},
    heading,
    createElement("strong", {}, champion.version ? `Version ${champion.version}` : "Not registered yet"),
    createHint(`It knows ${champion.classes} classes. ${newLabels} came after the last training. `, reportLink),
    await createJobControl("learn", "Train on the new answers", onJobDone),
  );
}
