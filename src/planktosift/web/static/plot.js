// A time series plot with intervals. Hovering reads a value, a click opens it, and dragging zooms.
const MARGIN = { left: 64, right: 14, top: 10, bottom: 26 };
const HEIGHT = 320;
const BASELINE = HEIGHT - MARGIN.bottom;
const DAY_MS = 86400000;
const MIN_DRAG_PIXELS = 12;
// A line with more points shows its intervals as a band instead of as error bars.
const MAX_ERROR_BARS = 120;

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

/** Return ticks from 0 to `maxValue` in at most 6 steps of 1, 2 or 5 times a power of 10. */
function computeValueTicks(maxValue) {
  const power = 10 ** Math.floor(Math.log10(maxValue / 4));
  const step = power * [1, 2, 5, 10].find((factor) => maxValue / (factor * power) <= 6);
  return Array.from({ length: Math.floor(maxValue / step) + 1 }, (_, index) => index * step);
}

/** Return about `maxCount` or fewer [time in ms, text] ticks, at whole hours, days, months or years. */
function computeTimeTicks(startTime, endTime, maxCount) {
  const duration = endTime - startTime;
  const stepMs = [1 / 24, 1 / 4, 1, 2, 7, 14].map((days) => days * DAY_MS).find((step) => duration / step <= maxCount);
  const stepMonths = [1, 2, 3, 6, 12, 24, 60, 120, 1200].find((step) => duration / (step * 30 * DAY_MS) <= maxCount);
  const getTickTime = (index) =>
    stepMs
      ? (Math.floor(startTime / stepMs) + index) * stepMs
      : Date.UTC(new Date(startTime).getUTCFullYear(), index * stepMonths);

  function formatTick(time) {
    const timestamp = new Date(time).toISOString().replace("T", " ");
    if (!stepMs) return timestamp.slice(0, 7);
    return stepMs < DAY_MS ? timestamp.slice(5, 16) : timestamp.slice(0, 10);
  }

  // Monthly ticks start in January, so up to 12 of them precede `startTime`.
  return Array.from({ length: Math.ceil(maxCount) + 14 }, (_, index) => getTickTime(index))
    .filter((time) => time >= startTime && time <= endTime)
    .map((time) => [time, formatTick(time)]);
}

/** Return the axis ranges of `points`, and the conversions between data and SVG coordinates. */
function createScales(points, width, limit) {
  const firstTime = points.reduce((min, { timeMs }) => Math.min(min, timeMs), Infinity);
  const lastTime = points.reduce((max, { timeMs }) => Math.max(max, timeMs), -Infinity);
  const padding = (lastTime - firstTime) * 0.02 || DAY_MS;
  const startTime = firstTime - padding;
  const endTime = lastTime + padding;
  const maxValue = 1.05 * (points.reduce((max, { high }) => Math.max(max, high), limit ?? 0) || 1);
  const innerWidth = width - MARGIN.left - MARGIN.right;
  return {
    startTime,
    endTime,
    maxValue,
    innerWidth,
    toX: (time) => MARGIN.left + ((time - startTime) / (endTime - startTime)) * innerWidth,
    toY: (value) => BASELINE - (value / maxValue) * (BASELINE - MARGIN.top),
    toTime: (x) => startTime + ((x - MARGIN.left) / innerWidth) * (endTime - startTime),
  };
}

function drawAxes({ startTime, endTime, maxValue, innerWidth, toX, toY }, limit) {
  const drawRule = (value, className) =>
    createSvgElement("line", {
      class: className,
      x1: MARGIN.left,
      x2: MARGIN.left + innerWidth,
      y1: toY(value),
      y2: toY(value),
    });
  const drawText = (text, x, y, anchor) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const numberFormat = { maximumSignificantDigits: 3, notation: maxValue > 1e6 ? "compact" : "standard" };
  const valueTicks = computeValueTicks(maxValue).flatMap((value) => [
    drawRule(value, "grid"),
    drawText(value.toLocaleString("en", numberFormat), MARGIN.left - 6, toY(value) + 4, "end"),
  ]);
  const timeTicks = computeTimeTicks(startTime, endTime, Math.max(4.5, innerWidth / 95)).map(([time, text]) =>
    drawText(text, toX(time), HEIGHT - 6, "middle"),
  );
  const limitMarks =
    limit == null ? [] : [drawRule(limit, "limit"), drawText("Limit", MARGIN.left + 4, toY(limit) + 14, "start")];
  return [...valueTicks, ...timeTicks, ...limitMarks];
}

function drawLine({ colour, points }, { toX, toY }) {
  const formatPath = (vertices, key) =>
    vertices.map((point) => `${toX(point.timeMs).toFixed(1)},${toY(point[key]).toFixed(1)}`).join(" ");

  function drawErrorBar({ timeMs, value, low, high }) {
    const x = toX(timeMs);
    return [
      createSvgElement("line", { x1: x, x2: x, y1: toY(low), y2: toY(high), "stroke-width": 3, opacity: 0.35 }),
      createSvgElement("circle", { cx: x, cy: toY(value), r: 3 }),
    ];
  }

  function drawBand() {
    const outline = `${formatPath(points, "high")} ${formatPath(points.toReversed(), "low")}`;
    return createSvgElement("polygon", { points: outline, opacity: 0.2, stroke: "none" });
  }

  const polyline = createSvgElement("polyline", { points: formatPath(points, "value"), fill: "none" });
  const intervals = points.length > MAX_ERROR_BARS ? [drawBand()] : points.flatMap(drawErrorBar);
  return createSvgElement("g", { stroke: colour, fill: colour }, polyline, ...intervals);
}

/**
 * Create the SVG element. Each of `lines` has a `colour`, and `points` with `timeMs`, `value`, `low` and `high`.
 * `onHover` and `onOpen` receive the nearest point. `onZoom` receives the start and the end of the drag, in ms.
 */
export function createPlot(lines, { width, limit, onHover, onOpen, onZoom }) {
  const points = lines.flatMap((line) => line.points);
  const scales = createScales(points, width, limit);
  const { toX, toY, toTime } = scales;
  const cursor = createSvgElement("circle", { class: "cursor", r: 0 });
  const brush = createSvgElement("rect", { class: "brush", y: MARGIN.top, height: BASELINE - MARGIN.top });
  const svg = createSvgElement(
    "svg",
    { class: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "The table below, as a plot" },
    ...drawAxes(scales, limit),
    ...lines.map((line) => drawLine(line, scales)),
    brush,
    cursor,
  );

  let dragStartX = null;
  const getPointer = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());

  function findNearestPoint(pointer) {
    const getDistance = (point) => Math.hypot(toX(point.timeMs) - pointer.x, (toY(point.value) - pointer.y) / 4);
    return points.reduce((nearest, point) => (getDistance(point) < getDistance(nearest) ? point : nearest));
  }

  function trackPointer(event) {
    const pointer = getPointer(event);
    const point = findNearestPoint(pointer);
    setAttributes(cursor, { cx: toX(point.timeMs), cy: toY(point.value), r: 7 });
    setAttributes(brush, {
      x: Math.min(dragStartX ?? 0, pointer.x),
      width: dragStartX == null ? 0 : Math.abs(pointer.x - dragStartX),
    });
    onHover(point);
  }

  svg.onpointermove = trackPointer;
  svg.onpointerdown = (event) => {
    dragStartX = getPointer(event).x;
    svg.setPointerCapture(event.pointerId);
    trackPointer(event);
  };
  svg.onpointercancel = () => (dragStartX = null);
  svg.onpointerup = (event) => {
    const startX = dragStartX;
    const pointer = getPointer(event);
    dragStartX = null;
    trackPointer(event);
    if (startX == null) return;
    if (Math.abs(pointer.x - startX) > MIN_DRAG_PIXELS) {
      onZoom(toTime(Math.min(startX, pointer.x)), toTime(Math.max(startX, pointer.x)));
    } else if (event.pointerType === "mouse") {
      // Touch input has no hover, so a tap only reads the value.
      onOpen(findNearestPoint(pointer));
    }
  };
  return svg;
}
