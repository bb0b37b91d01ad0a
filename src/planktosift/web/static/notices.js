// A notice of the last report, with a link to its sample.
import { createElement, createLink } from "./dom.js";

export const createNotice = ({ number, sample, label, text }) =>
  createElement("p.note", {}, createLink(sample, "sample", { number, label }), `: ${text}`);
