// Filter controls. Their values are stored in the URL fragment, so that every view has a link.
import { buildHash, createField, createSelect } from "./dom.js";

export class Filters {
  #screen;
  #params;

  constructor(screen, params) {
    this.#screen = screen;
    this.#params = params;
  }

  /** Navigate to the first page of this screen with the parameters `overrides` changed. */
  applyChanges(overrides) {
    location.hash = buildHash(this.#screen, { ...this.#params, skip: null, ...overrides });
  }

  /** Create a labelled select element for the parameter `name`. */
  createDropdown(text, name, options, selectedValue = this.#params[name] ?? "") {
    const select = createSelect(options, selectedValue, (value) => this.applyChanges({ [name]: value }));
    return createField(text, select);
  }

  /** Create the station and depth dropdowns. Each is omitted if it is unset and has fewer than two options. */
  createLocationDropdowns({ stations, depths }) {
    const createOptional = (text, name, options) =>
      (options.length > 1 || this.#params[name]) && this.createDropdown(text, name, [["", "All"], ...options]);
    return [createOptional("Station", "station", stations), createOptional("Depth", "depth", depths)];
  }
}
