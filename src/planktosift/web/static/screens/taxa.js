// The list of classes and groups.
import { getJson } from "../api.js";
import { createElement, createHeadingRow, createHint, createLink, createTable, insertWordBreaks } from "../dom.js";
import { formatNumber, normalizeForSearch } from "../format.js";
import { createExamples } from "../images.js";

const HEADINGS = ["Class", "Examples", "Kind", "Group", "Scientific name", "#Limit per litre", "#Library images"];

export async function renderTaxa() {
  const { taxa, unmatched: warnings } = await getJson("taxa");
  const rows = taxa.map((taxon) => [
    createLink(insertWordBreaks(taxon.name), "taxon", { name: taxon.name }),
    createExamples(taxon.examples),
    taxon.kind,
    taxon.parent && createLink(taxon.parent, "taxon", { name: taxon.parent }),
    createElement("i", {}, taxon.scientific_name),
    taxon.limit_per_l?.toLocaleString("en"),
    taxon.kind !== "group" && formatNumber(taxon.library),
  ]);
  const table = createTable(HEADINGS, rows);
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Find a class",
    ariaLabel: "Find a class",
  });
  searchInput.oninput = () => {
    const query = normalizeForSearch(searchInput.value);
    const rowElements = table.querySelector("tbody").rows;
    taxa.forEach(({ name, parent, others: aliases }, index) => {
      rowElements[index].hidden = !normalizeForSearch([name, parent, ...aliases].join(" ")).includes(query);
    });
  };
  const content = [
    createHeadingRow(createElement("h2", {}, "Taxa"), searchInput, createLink("Labels that may be wrong", "doubted")),
    createHint(
      "Open a class to see its images, or to rename, merge, group or limit it. This list is the file taxa.csv.",
    ),
    warnings.map((warning) => createElement("p.note", {}, warning)),
    table,
  ];
  return { content };
}
