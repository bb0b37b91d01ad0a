// One class or group: its row of taxa.csv, and its images.
import { getJson, postJson } from "../api.js";
import { confirmAction } from "../dialogs.js";
import {
  buildHash,
  createButton,
  createElement,
  createField,
  createHeadingRow,
  createHint,
  createLink,
  createSelect,
} from "../dom.js";
import { Labeller } from "../labeller.js";
import { runTask } from "../tasks.js";

const PAGE_SIZE = 120;
const GALLERY_TITLES = { answered: "Answered in review", library: "In the library" };
const KIND_OPTIONS = [
  ["taxon", "Taxon: counted"],
  ["junk", "Junk: not counted"],
];

export async function renderTaxon(params, reload) {
  const { taxa } = await getJson("taxa");
  const taxon = taxa.find(({ name, others: aliases }) => name === params.name || aliases.includes(params.name));
  if (!taxon) throw new Error(`No class is named ${params.name}.`);
  const { name } = taxon;
  const limit = Number(params.limit ?? PAGE_SIZE);
  const galleries = await getJson("taxa/images", { name, limit });
  const labeller = new Labeller(galleries.seen);

  async function changeClass(verb, sourceName, targetName) {
    const response = await postJson("taxa/change", { verb, name: sourceName, to: targetName });
    history.replaceState(null, "", buildHash("taxon", { name: response.name }));
    await reload();
    return response.message;
  }

  async function renameClass() {
    const input = createElement("input", { value: name, maxLength: 200 });
    if (!(await confirmAction(createField(`A new name for ${name}`, input), "Rename"))) return "";
    return changeClass("rename", name, input.value);
  }

  async function mergeClass() {
    const otherNames = taxa.map((other) => other.name).filter((otherName) => otherName !== name);
    const select = createSelect([["", "Choose a class"], ...otherNames], "");
    const question = [createField(`Count ${name} as`, select), createHint("You can separate them again.")];
    if (!(await confirmAction(question, "Merge")) || !select.value) return "";
    return changeClass("merge", name, select.value);
  }

  const aliasControls = taxon.others.map((alias) => [
    ` ${alias} `,
    createButton("Separate", () => runTask(() => changeClass("separate", alias))),
  ]);
  const memberLinks = taxon.members.map((member) => [" ", createLink(member, "taxon", { name: member })]);
  const galleryKeys = Object.keys(GALLERY_TITLES).filter((key) => galleries[key].length);
  const content = [
    createHeadingRow(
      createElement("h2", {}, name),
      createButton("Rename", () => runTask(renameClass)),
      createButton("Merge into…", () => runTask(mergeClass)),
    ),
    aliasControls.length > 0 && createHint("Also counts:", aliasControls),
    memberLinks.length > 0 && createHint("In this group:", memberLinks),
    createTaxonForm(taxon, taxa, reload),
    galleryKeys.map((key) => {
      const title = createElement("h3", {}, GALLERY_TITLES[key]);
      return createElement("section", {}, title, labeller.grid.addGallery(galleries[key], name));
    }),
    galleryKeys.some((key) => galleries[key].length === limit) &&
      createElement("p", {}, createLink("Show more", "taxon", { name, limit: 3 * limit })),
  ];
  return { content, labeller: galleryKeys.length ? labeller : null };
}

const createInput = (name, value, properties) => createElement("input", { name, value: value ?? "", ...properties });

/** Return `input` and a datalist that suggests `values` for it. */
function attachDatalist(input, values) {
  const id = `${input.name}-options`;
  const options = values.map((value) => createElement("option", { value }));
  input.setAttribute("list", id);
  return [input, createElement("datalist", { id }, options)];
}

function createTaxonForm(taxon, taxa, reload) {
  const kindSelect = createSelect(taxon.kind === "group" ? ["group"] : KIND_OPTIONS, taxon.kind);
  kindSelect.name = "kind";
  const groupNames = taxa.filter((other) => other.members.length && other !== taxon).map((group) => group.name);
  const aphiaId = taxon.scientific_name_id.split(":").at(-1);
  const carbonInput = createInput("carbon", taxon.carbon, { placeholder: "pg for each object" });
  const form = createElement(
    "form.fields",
    {},
    createField("Kind", kindSelect),
    createField("Group", attachDatalist(createInput("parent", taxon.parent), groupNames)),
    createField("Limit per litre", createInput("limit_per_l", taxon.limit_per_l, { inputMode: "decimal" })),
    createField("Scientific name", createInput("scientificname", taxon.scientific_name)),
    createField("WoRMS AphiaID", createInput("scientificnameid", aphiaId, { inputMode: "numeric" })),
    createField("Carbon", attachDatalist(carbonInput, ["diatom", "protist"])),
    createElement("button.primary", {}, "Save"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    runTask(async () => {
      const fields = Object.fromEntries(new FormData(form));
      const { message } = await postJson("taxa/describe", { label: taxon.name, ...fields });
      await reload({ keepScroll: true });
      return message;
    });
  };
  return form;
}
