// The time series of one class, the notices, and the downloads.
import { postJson } from "../api.js";
import {
  $,
  buildHash,
  createButton,
  createElement,
  createField,
  createHint,
  createLink,
  createTable,
  omitEmpty,
  setChildren,
} from "../dom.js";
import { Filters } from "../filters.js";
import { formatCount, formatLocation, formatNumber, formatTime } from "../format.js";
import { createJobControl } from "../jobs.js";
import { createNotice } from "../notices.js";
import { createPlot } from "../plot.js";
import { enqueueTask } from "../tasks.js";

const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b3fa8", "#444444"];
const PERIOD_OPTIONS = [
  ["", "Each sample"],
  ["day", "Day"],
  ["week", "Week"],
  ["month", "Month"],
];
const QUANTITY_TITLES = {
  adjusted_per_l: "Objects per litre",
  biovolume_mm3_per_l: "Biovolume, mm³ per litre",
  carbon_ug_per_l: "Carbon, µg per litre",
  adjusted: "Objects in the samples",
};
const MISSING_VALUE_HINTS = {
  biovolume_mm3_per_l: "Biovolume needs a pixel size: image.pixel_um in params.yaml, or pixel_um in the sample table.",
  carbon_ug_per_l: "Carbon needs a value under Taxa for each class and, for diatom or protist, a pixel size.",
};
const FILE_TITLES = {
  "counts.csv": "Counts",
  "samples.csv": "Samples",
  "notices.csv": "Notices",
  "spectra.csv": "Size spectra",
  "methods.md": "Methods paragraph",
};
const ARCHIVE_NAME = "darwin-core.zip";
const MAX_TABLE_ROWS = 200;

const formatDate = (timeMs) => new Date(timeMs).toISOString().slice(0, 10);

export async function renderSeries(params, reload) {
  const series = await postJson("series", omitEmpty(params));
  const { label, amount: quantity, kinds } = series;
  const filters = new Filters("series", params);
  const points = series.points
    .filter((point) => point.value != null)
    .map((point) => ({ ...point, timeMs: Date.parse(point.moment) }));

  const formatPeriod = ({ time, start }) =>
    params.pool ? start.slice(0, params.pool === "month" ? 7 : 10) : formatTime(time);

  /** Return the [screen, params] that show the samples of a point. */
  function getLinkTarget({ samples: sampleCount, number, station, depth, start, end }) {
    if (sampleCount === 1) return ["sample", { number, label }];
    return ["samples", { label, station, depth, start: start.slice(0, 10), end: end.slice(0, 10) }];
  }

  const createSampleLink = (point) =>
    createLink(point.samples === 1 ? point.sample : formatCount(point.samples, "sample"), ...getLinkTarget(point));

  function createChart() {
    const lines = [...Map.groupBy(points, formatLocation)].map(([name, linePoints], index) => ({
      name,
      points: linePoints,
      colour: COLOURS[index % COLOURS.length],
    }));
    const instructions = "Point to read a value, click to see its images, and drag to zoom. Bars are 95% intervals.";
    const readout = createElement("p.readout.muted", {}, instructions);
    const plot = createPlot(lines, {
      width: $("body").clientWidth - 32,
      limit: series.limit,
      onHover: (point) =>
        setChildren(
          readout,
          createElement("b", {}, formatNumber(point.value)),
          ` (${formatNumber(point.low)} to ${formatNumber(point.high)}), `,
          `${formatPeriod(point)}, ${formatLocation(point)}, `,
          createSampleLink(point),
        ),
      onOpen: (point) => (location.hash = buildHash(...getLinkTarget(point))),
      onZoom: (startTime, endTime) => filters.applyChanges({ start: formatDate(startTime), end: formatDate(endTime) }),
    });
    return [plot, readout, createLegend(lines)];
  }

  const classOptions = Object.entries(kinds).map(([name, kind]) => [
    name,
    ["group", "junk"].includes(kind) ? `${name} (${kind})` : name,
  ]);
  const controls = [
    filters.createDropdown("Class", "label", classOptions, label),
    filters.createDropdown("Show", "amount", Object.entries(QUANTITY_TITLES), quantity),
    filters.createDropdown("Pool by", "pool", PERIOD_OPTIONS),
    filters.createLocationDropdowns(series),
    params.start && createButton("Zoom out", () => filters.applyChanges({ start: null, end: null })),
  ];
  const rows = points
    .slice(-MAX_TABLE_ROWS)
    .reverse()
    .map((point) => [
      formatPeriod(point),
      formatNumber(point.value),
      formatNumber(point.low),
      formatNumber(point.high),
      formatLocation(point),
      createSampleLink(point),
    ]);
  const valuesCard = [
    createElement("h3", {}, "Values"),
    createTable(["Time", "#Value", "#From", "#To", "Place", "Images"], rows),
    points.length > MAX_TABLE_ROWS && createHint(`The latest ${MAX_TABLE_ROWS}. Zoom or pool to see others.`),
  ];
  const reportCard = [
    await createDownloads(series.files, () => enqueueTask(() => reload({ keepScroll: true }))),
    createElement("h3", {}, "Notices"),
    series.notices.length ? series.notices.map(createNotice) : createHint("None in the last report."),
  ];
  const content = [
    createElement("div.row", {}, controls),
    createElement("h2", {}, `${label}: ${QUANTITY_TITLES[quantity].toLowerCase()}`),
    points.length < series.points.length && createElement("p.note", {}, MISSING_VALUE_HINTS[quantity]),
    points.length ? createChart() : createHint("There is nothing to plot."),
    createOmissionHint(series.undated, "a date"),
    createOmissionHint(series.unmeasured, "a volume"),
    createElement("div.cards.columns", {}, createElement("div", {}, valuesCard), createElement("div", {}, reportCard)),
  ];
  return { content };
}

function createOmissionHint(sampleCount, missingField) {
  const text = `Left out: ${formatCount(sampleCount, "sample")} without ${missingField}. `;
  return sampleCount > 0 && createHint(text, createLink("See the samples", "samples"));
}

function createLegend(lines) {
  if (lines.length > COLOURS.length) {
    return createHint(`These are ${lines.length} places. Choose a station to tell them apart.`);
  }
  const entries = lines.map(({ name, colour }) => {
    const swatch = createElement("i.swatch");
    swatch.style.background = colour;
    return createElement("span", {}, swatch, name);
  });
  return lines.length > 1 && createElement("p.row", {}, entries);
}

/** Create a text input whose value is stored in `localStorage[key]`. */
const createPersistentInput = (key) =>
  createElement("input", {
    value: localStorage[key] ?? "",
    onchange: (event) => (localStorage[key] = event.target.value),
  });

async function createDownloads(currentFiles, onJobDone) {
  const createFileLink = (name, text) =>
    currentFiles.includes(name) && createElement("a", { href: `api/files/${name}` }, text);
  const titleInput = createPersistentInput("title");
  const creatorInput = createPersistentInput("creator");
  const getArchiveOptions = () => ({ title: titleInput.value, creator: creatorInput.value });
  const links = [
    Object.entries(FILE_TITLES).map(([name, text]) => createFileLink(name, text)),
    createElement("a", { href: "reports/counts", target: "_blank" }, "Report page"),
  ];
  return [
    createElement("h3", {}, "Download"),
    currentFiles.includes("counts.csv")
      ? createElement("p.row", {}, links)
      : createHint("The tables do not have the latest answers and samples yet. Update them to download."),
    await createJobControl("report", "Update the tables and notices", onJobDone),
    createElement("h3", {}, "Darwin Core archive, for OBIS and GBIF"),
    createElement("div.fields", {}, createField("Title", titleInput), createField("Your organisation", creatorInput)),
    await createJobControl("dwc", "Make the archive", onJobDone, getArchiveOptions),
    createElement("p", {}, createFileLink(ARCHIVE_NAME, "Download the archive")),
  ];
}
