// The list of samples, newest first.
import { postJson } from "../api.js";
import { createElement, createHeadingRow, createHint, createLink, createTable, omitEmpty } from "../dom.js";
import { Filters } from "../filters.js";
import { formatCount, formatLocation, formatNumber, formatTime } from "../format.js";

function createSignOffCell({ signed_by, signed_classes }) {
  if (signed_by) return createElement("span.success", {}, `✓ ${signed_by}`);
  return signed_classes > 0 && `${signed_classes} of its classes`;
}

export async function renderSamples(params) {
  const response = await postJson("samples", omitEmpty(params));
  const filters = new Filters("samples", params);
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Find a sample",
    ariaLabel: "Find a sample",
    value: params.name ?? "",
  });
  searchInput.onchange = () => filters.applyChanges({ name: searchInput.value });
  const rows = response.samples.map((sample) => [
    createLink(sample.sample, "sample", { number: sample.number, label: params.label }),
    formatTime(sample.time),
    formatLocation(sample),
    sample.volume_ml?.toLocaleString("en") ?? "–",
    formatNumber(sample.objects),
    sample.notices.join(", "),
    createSignOffCell(sample),
  ]);
  const nextOffset = Number(params.skip ?? 0) + rows.length;
  const title = createElement("h2", {}, formatCount(response.count, "sample"));
  const content = [
    createHeadingRow(title, filters.createLocationDropdowns(response), searchInput),
    params.start && createHint(`From ${params.start} to ${params.end}. `, createLink("Show all", "samples")),
    createTable(["Sample", "Time", "Place", "#Volume, ml", "#Objects", "Notices", "Signed off"], rows),
    nextOffset < response.count &&
      createElement("p", {}, createLink("Earlier samples", "samples", { ...params, skip: nextOffset })),
  ];
  return { content };
}
