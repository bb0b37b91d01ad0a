// The class panel: numbered suggestions, a search field, and the creation of a class.
import { getJson, postJson } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createButton, createElement, insertWordBreaks, setChildren } from "./dom.js";
import { normalizeForSearch } from "./format.js";
import { createExamples } from "./images.js";
import { showStatus } from "./tasks.js";

// One for each of the keys 1 to 9.
const MAX_SUGGESTIONS = 9;
const EXACT_MATCH = -1;

/** Return EXACT_MATCH, else the index of the normalised `query` in `name`, else Infinity. */
function rankMatch(name, query) {
  const normalized = normalizeForSearch(name);
  if (normalized === query) return EXACT_MATCH;
  return normalized.includes(query) ? normalized.indexOf(query) : Infinity;
}

const createJunkBadge = () => createElement("small", {}, "junk");

export class ClassPicker {
  /** Each has a `name` and its aliases, `others`. */
  classes = [];
  suggestions = [];
  searchInput = createElement("input", { id: "search", type: "search", maxLength: 200, autocomplete: "off" });
  #list = createElement("div", { id: "classes" });
  /** By class name: its `examples` and `junk` flag, or null while they are being fetched. */
  #classDetails = new Map();
  #highlightedIndex = -1;
  #onChoose;
  #referenceDigest;

  /** `onChoose` receives a class name, and whether it is new. Examples resemble the image `referenceDigest`. */
  constructor(onChoose, referenceDigest = "") {
    this.#onChoose = onChoose;
    this.#referenceDigest = referenceDigest;
    this.searchInput.placeholder = this.searchInput.ariaLabel = "Type to find or add a class";
    this.searchInput.oninput = () => this.#resetHighlight();
    this.searchInput.onkeydown = (event) => this.#handleKey(event);
    this.elements = [this.searchInput, this.#list];
  }

  /** Replace the suggestions. Each is a class name, or an object with `name`, `junk` and `examples`. */
  setSuggestions(suggestions) {
    for (const suggestion of suggestions) {
      if (suggestion.name) this.#classDetails.set(suggestion.name, suggestion);
    }
    const names = suggestions.map((suggestion) => suggestion.name ?? suggestion);
    this.suggestions = [...new Set(names)].slice(0, MAX_SUGGESTIONS);
    this.#render();
  }

  /** Append `name`, replacing the last suggestion if the list is full. The others keep their keys. */
  addSuggestion(name) {
    if (this.suggestions.includes(name)) return;
    this.setSuggestions([...this.suggestions.slice(0, MAX_SUGGESTIONS - 1), name]);
  }

  clearSearch() {
    this.searchInput.value = "";
    this.searchInput.blur();
    this.#resetHighlight();
  }

  #resetHighlight() {
    this.#highlightedIndex = -1;
    this.#render();
  }

  #findMatches(query) {
    return this.classes
      .map(({ name, others }) => ({
        name,
        rank: Math.min(...[name, ...others].map((alias) => rankMatch(alias, query))),
      }))
      .filter(({ rank }) => rank < Infinity)
      .sort((a, b) => a.rank - b.rank)
      .slice(0, MAX_SUGGESTIONS - 1);
  }

  #render() {
    const query = this.searchInput.value.trim();
    const matches = query ? this.#findMatches(normalizeForSearch(query)) : [];
    const names = query ? matches.map(({ name }) => name) : this.suggestions;
    const rows = names.map((name, index) => this.#createRow(name, query ? null : index + 1));
    // Enter alone accepts only an exact match: "Tripos" is not Tripos_fusus.
    if (matches[0]?.rank === EXACT_MATCH) {
      this.#highlightedIndex = Math.max(this.#highlightedIndex, 0);
    } else if (query) {
      const newClassButton = createButton(`New class “${query}”…`, () => this.#onChoose(query, true));
      rows.push(createElement("div.class-option", {}, newClassButton));
    }
    this.#highlightedIndex = Math.min(this.#highlightedIndex, rows.length - 1);
    if (query) rows[this.#highlightedIndex]?.classList.add("highlighted");
    setChildren(this.#list, rows);
    this.#fetchExamples(names.filter((name) => !this.#classDetails.has(name)));
  }

  #createRow(name, shortcutKey) {
    const details = this.#classDetails.get(name);
    const content = [
      shortcutKey && createElement("kbd", {}, shortcutKey),
      createElement("b", {}, insertWordBreaks(name)),
      details?.junk && createJunkBadge(),
    ];
    const button = createButton(content, () => this.#onChoose(name));
    return createElement("div.class-option", {}, button, createExamples(details?.examples ?? []));
  }

  async #fetchExamples(names) {
    if (!names.length) return;
    for (const name of names) this.#classDetails.set(name, null);
    const params = [["like", this.#referenceDigest], ...names.map((name) => ["name", name])];
    for (const details of await getJson("examples", params).catch(() => [])) {
      this.#classDetails.set(details.name, details);
    }
    // Rows are updated in place, since replacing a button between mousedown and mouseup would lose the click.
    for (const row of this.#list.children) {
      const name = row.querySelector("b")?.textContent;
      const details = this.#classDetails.get(name);
      if (!names.includes(name) || !details) continue;
      row.lastChild.replaceWith(createExamples(details.examples));
      if (details.junk && !row.querySelector("small")) row.firstChild.append(createJunkBadge());
    }
  }

  #handleKey(event) {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      this.#highlightedIndex = Math.max(0, this.#highlightedIndex + step);
      this.#render();
    } else if (event.key === "Escape") {
      this.clearSearch();
    } else if (event.key === "Enter") {
      const button = this.#list.querySelector(".highlighted button");
      if (!button) showStatus("No class has exactly that name. Click one, or choose it with ↓ and Enter.");
      else if (!event.repeat) button.click();
    } else {
      return;
    }
    event.preventDefault();
  }
}

/** Resolve to `label` and, if the class is to be created, its kind as `new`; or to null on cancel. */
export async function confirmNewClass(typedName) {
  const { name, exists, like: similarName } = await postJson("names", { name: typedName });
  if (exists) return { label: name };
  const text = similarName
    ? `There is a class named ${similarName}. Did you mean that?`
    : "Taxa are counted. Junk is not.";
  const choices = [
    ["Add as a taxon", { label: name, new: "taxon" }],
    ["Add as junk", { label: name, new: "junk" }],
  ];
  if (similarName) choices.unshift([`Use ${similarName}`, { label: similarName }]);
  return showDialog([createElement("h2", {}, `Add the class “${name}”?`), createElement("p", {}, text)], choices);
}
