// What a plot spans, and where its ticks are.

const TIME_STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * 1e3, count * 6e4]),
  ...[1, 2, 3, 6, 12].map((count) => count * 36e5),
  ...[1, 2, 7, 14, 30, 91, 182, 365, 3650, 365000].map((count) => count * 864e5),
].sort((a, b) => a - b);
const TICK_SPACE_PX = 84;

// On round times of the wall clock. The date is given where it changes.
function timeTicks([from, to], width) {
  const least = ((to - from) * TICK_SPACE_PX) / width;
  const step = TIME_STEPS_MS.find((one) => one >= least) ?? least;
  const ticks = [];
  let lastDate;
  for (let even = (Math.floor(from / step) - 1) * step; even <= to + 2 * step; even += step) {
    const ms = even - (offsetMs(even - offsetMs(even)) % step);
    if (ms < from || ms > to || ms === ticks.at(-1)?.ms) continue;
    const [date, time] = wallClock(ms);
    const digits = step < 1e3 ? 12 : step < 6e4 ? 8 : 5;
    ticks.push({ ms, labels: step >= 864e5 ? [date] : [time.slice(0, digits), date !== lastDate && date] });
    lastDate = date;
  }
  return ticks;
}

// Halves, since the distance between two numbers may be more than a number can hold.
const halfSpan = ([low, high]) => high / 2 - low / 2;

function valueTicks(extent, most) {
  const least = (halfSpan(extent) / most) * 2;
  const step = [1, 2, 5, 10].map((one) => one * 10 ** Math.floor(Math.log10(least))).find((one) => one >= least);
  const first = Math.ceil(extent[0] / step);
  const values = new Set(Array.from({ length: most + 1 }, (_, index) => (first + index) * step));
  return [...values].filter((value) => value <= extent[1]).map((value) => ({ value, label: amount(value, step) }));
}

function extremes(columns) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of columns.flat()) if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

// A band that is wide for a moment, or a limit that is far away, must not flatten the line.
function extentOf({ now, day, week, limits = [], floor = [] }, [from, to]) {
  const inView = (line, column) =>
    line?.[column]?.filter((_, at) => line.time[at] >= from && line.time[at] <= to) ?? [];
  const lines = [inView(now, "value"), inView(now, "expected"), inView(day, "value"), inView(week, "value"), floor];
  let [low, high] = extremes(lines);
  if (low > high) [low, high] = extremes([now.value]);
  if (low > high) return [0, 1];
  const [lower, upper] = [inView(now, "lower"), inView(now, "upper")];
  const widths = upper.map((top, at) => top - lower[at]).filter((width) => width > 0);
  const reach = widths.sort((a, b) => a - b)[widths.length >> 1] ?? 0;
  const band = extremes([lower, upper]);
  [low, high] = [Math.min(low, Math.max(band[0], low - reach)), Math.max(high, Math.min(band[1], high + reach))];
  const near = limits
    .map(({ level }) => level)
    .filter((level) => Math.max(level - high, low - level) <= 2 * (high - low));
  [low, high] = extremes([low, high, near]);
  const margin = Math.max(halfSpan([low, high]) / 8, Math.abs(high) * 1e-14) * (low < high) || Math.abs(high) / 20 || 1;
  return [floor.length ? low : Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE)];
}

const ruler = document.createElement("canvas").getContext("2d");

function widthOfLabels(labels) {
  ruler.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(Math.max(0, ...labels.map((label) => ruler.measureText(label).width)));
}
