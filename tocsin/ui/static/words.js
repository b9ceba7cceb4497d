// Numbers, durations and series as people read them.

const number = (count) => count.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const sentence = (...parts) =>
  parts
    .filter(Boolean)
    .join(" · ")
    .replace(/^./, (first) => first.toUpperCase());

function describe({ name, labels }) {
  const pairs = Object.entries(labels).map(([label, text]) => `${label}=${text}`);
  return pairs.length ? `${name}{${pairs.join(", ")}}` : name;
}

const UNITS_MS = { d: 864e5, h: 36e5, min: 6e4, s: 1e3 };

function inWords(ms) {
  const unit = Object.keys(UNITS_MS).find((name) => ms >= 2 * UNITS_MS[name]);
  return unit ? `${Math.floor(ms / UNITS_MS[unit])} ${unit}` : `${+(Math.max(ms, 0) / 1000).toFixed(3)} s`;
}

// With enough digits to tell apart values that are `resolution` apart.
function amount(value, resolution = Math.abs(value) / 1e4) {
  if (!value) return "0";
  const finest = Math.floor(Math.log10(resolution) + 1e-9);
  const digits = Math.min(Math.max(Math.floor(Math.log10(Math.abs(value))) - finest + 1, 1), 17);
  if (Math.abs(value) >= 1e15 || finest < -7) return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
  if (finest >= 3 && digits <= 4) {
    return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: digits });
  }
  return value.toLocaleString("en", { maximumFractionDigits: Math.max(0, -finest) });
}

// A value with its band, to the band's precision.
function against(value, lower, upper) {
  const resolution = upper > lower ? (upper - lower) / 20 : undefined;
  const band =
    lower != null && upper != null && `, expected ${amount(lower, resolution)} to ${amount(upper, resolution)}`;
  return amount(value, resolution) + (band || "");
}
