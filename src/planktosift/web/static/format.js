// Text formatting.

/** Format `value` with 2 significant digits below 10, and as an integer otherwise. */
export function formatNumber(value) {
  if (value == null) return "–";
  const precision = Math.abs(value) < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", precision);
}

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (percent) => `${Math.round(percent)}%`;
export const formatLocation = ({ station, depth }) => (depth ? `${station} at ${depth}` : station);

/** Format an ISO 8601 timestamp to the minute. */
export const formatTime = (timestamp) => timestamp?.slice(0, 16).replace("T", " ") ?? "No date";

/** Return `text` in lower case, without accents, and with spaces for underscores. */
export const normalizeForSearch = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();
