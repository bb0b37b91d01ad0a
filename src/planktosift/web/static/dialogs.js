// Modal dialogs.
import { createButton, createElement } from "./dom.js";

/** Show `content` with a button for each [text, value] of `choices`. Resolve to the chosen value, or null on cancel. */
export function showDialog(content, choices, cancelText = "Cancel") {
  return new Promise((resolve) => {
    let result = null;
    function closeWith(value) {
      result = value;
      dialog.close();
    }
    const buttons = choices.map(([text, value], index) =>
      createButton(text, () => closeWith(value), index ? "button" : "button.primary"),
    );
    const cancelButton = createButton(cancelText, () => closeWith(null));
    // The body takes the focus, so that an Enter meant for the screen behind activates no button.
    const body = createElement("div", { tabIndex: -1, autofocus: true }, content);
    const dialog = createElement("dialog", {}, body, createElement("p.row", {}, buttons, cancelButton));
    dialog.onkeydown = (event) => {
      if (event.key !== "Enter" || !event.target.matches("input")) return;
      event.preventDefault();
      buttons[0]?.click();
    };
    dialog.onclose = () => {
      dialog.remove();
      resolve(result);
    };
    document.body.append(dialog);
    dialog.showModal();
    dialog.querySelector("input, select")?.focus();
  });
}

/** Resolve to true if the user clicks the button `confirmText`, and to null otherwise. */
export const confirmAction = (content, confirmText) => showDialog(content, [[confirmText, true]]);
