// The user name that is saved with answers. It is stored in `localStorage.who`.
import { getJson } from "./api.js";
import { confirmAction } from "./dialogs.js";
import { $, createElement } from "./dom.js";

export function renderUserName() {
  $("#user").textContent = localStorage.who ?? "Who are you?";
}

export async function promptUserName() {
  const defaultName = localStorage.who ?? (await getJson("person")).who ?? "";
  const input = createElement("input", { maxLength: 200, value: defaultName });
  const content = [
    createElement("h2", {}, "Who are you?"),
    createElement("label.field", {}, "Your name is saved with your answers.", input),
  ];
  if ((await confirmAction(content, "Continue")) && input.value.trim()) localStorage.who = input.value.trim();
  renderUserName();
}

/** Resolve to the user name, prompting for it if necessary. Throw if the user gives none. */
export async function requireUserName() {
  if (!localStorage.who) await promptUserName();
  if (!localStorage.who) throw new Error("Answers need a name. Give yours at the top of the page.");
  return localStorage.who;
}
