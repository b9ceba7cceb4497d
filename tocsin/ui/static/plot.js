// Panels on one time axis, as SVG. A panel has a `heading`, a line for `now`, and maybe for `day` and `week` before.

const PLOT_RIGHT_PX = 14;
const DOTTED_POINTS = 60;
// Where thinning has left this much between two points, no line is claimed.
const THIN_PX = 14;

// Runs of the indexes for which `has` holds. `breaksBefore` parts two neighbours.
function runs(count, has, breaksBefore) {
  const found = [];
  for (let at = 0; at < count; at++) {
    if (!has(at)) continue;
    if (at && has(at - 1) && !breaksBefore(at)) found.at(-1).push(at);
    else found.push([at]);
  }
  return found;
}

function tracer(line, x, y) {
  const { time, value } = line;
  const point = (column) => (at) => `${x(time[at]).toFixed(1)} ${y(column[at]).toFixed(1)}`;
  const thin = new Set(line.skips.filter((at) => at && x(time[at]) - x(time[at - 1]) > THIN_PX));
  const stretches = (...columns) =>
    runs(
      time.length,
      (at) => columns.every((column) => column?.[at] != null),
      (at) => thin.has(at),
    );
  const drawn = stretches(value);
  return {
    isThin: thin.size > 0,
    line: drawn.map((run) => `M${run.map(point(value)).join("L")}`).join(""),
    band: stretches(line.lower, line.upper)
      .map((run) => `M${run.map(point(line.upper)).join("L")}L${run.reverse().map(point(line.lower)).join("L")}Z`)
      .join(""),
    lone: drawn.filter((run) => run.length === 1 || time.length <= DOTTED_POINTS).flat(),
    dots: (indexes) => indexes.map((at) => `M${point(value)(at)}h0`).join(""),
  };
}

// While an alert still fires, its series may be well again: noise leaves the band, but not by the band's width.
function wrongPoints({ time, value, expected, lower, upper }, alerts) {
  const own = alerts.filter((alert) => alert.kind === "anomaly");
  if (!lower || !own.length) return [];
  return [...time.keys()].filter((at) => {
    if (value[at] === null || lower[at] === null || (value[at] >= lower[at] && value[at] <= upper[at])) return false;
    const isFar = Math.abs(value[at] - expected[at]) > upper[at] - lower[at];
    return own.some(
      (one) =>
        time[at] >= one.started_at && (time[at] <= one.fired_at || (isFar && time[at] <= (one.ended_at ?? Infinity))),
    );
  });
}

function drawPanel(panel, { range, width, left, x, ticks, moments }) {
  const { height, extent, now } = panel;
  const inner = width - left - PLOT_RIGHT_PX;
  const scaled = (value) => height - 6 - (halfSpan([extent[0], value]) / halfSpan(extent)) * (height - 12);
  const y = (value) => Math.min(Math.max(scaled(value), -1e5), 1e5);
  const upright = (ms, kind) => el("line", { class: kind, x1: x(ms), x2: x(ms), y1: 0, y2: height });
  const level = (value, kind) => el("line", { class: kind, x1: 0, x2: inner, y1: y(value), y2: y(value) });
  const stretch = (kind, from, to) => {
    const [start, end] = [Math.max(x(from), 0), Math.min(x(to ?? range[1]), inner)];
    return end >= start && el("rect", { class: kind, x: start, y: 0, width: Math.max(end - start, 1.5), height });
  };
  const path = (kind, d) => d && el("path", { class: kind, "data-key": kind, d });
  const alerts = panel.alerts.filter((one) => one.started_at <= range[1] && (one.ended_at ?? Infinity) >= range[0]);
  const trace = tracer(now, x, y);
  panel.isThin = trace.isThin;
  const earlier = (layer) => {
    const own = panel[layer] && tracer(panel[layer], x, y);
    return own && [path(layer, own.line), path(`${layer} lone`, own.dots(own.lone))];
  };
  return el(
    "div",
    { class: "panel", "data-key": panel.key },
    el("div", { class: "heading" }, el("h3", {}, panel.heading), el("span", { class: "readout" })),
    el(
      "svg",
      { width, height, role: "img", "aria-label": `Chart of ${panel.title}` },
      el(
        "g",
        { class: "labels" },
        panel.ticks.map((tick) => el("text", { x: left - 8, y: y(tick.value) + 4 }, tick.label)),
      ),
      el(
        "svg",
        { x: left, width: inner, height },
        el(
          "g",
          {},
          panel.windows.map((one) => stretch(one.kind, one.from, one.to)),
        ),
        el(
          "g",
          {},
          alerts.map((one) => stretch("alert", one.started_at, one.ended_at)),
        ),
        el(
          "g",
          {},
          ticks.map(({ ms }) => upright(ms, "grid")),
          panel.ticks.map(({ value }) => level(value, "grid")),
        ),
        el(
          "g",
          {},
          moments.map((ms) => upright(ms, "moment")),
          panel.limits.map((one) => level(one.level, "limit")),
        ),
        path("band", trace.band),
        ["week", "day"].map(earlier),
        path(panel.isScore ? "score" : "value", trace.line),
        path("lone", trace.dots(trace.lone)),
        path("wrong", trace.dots(wrongPoints(now, alerts))),
      ),
    ),
  );
}

// `moments` get an upright line. It returns the elements, and the frame that the pointer needs.
function drawPlots(panels, range, moments, width) {
  for (const panel of panels) {
    panel.extent = extentOf(panel, range);
    panel.ticks = valueTicks(panel.extent, panel.height > 200 ? 7 : 4);
  }
  const left = Math.max(widthOfLabels(panels.flatMap(({ ticks }) => ticks.map(({ label }) => label))), 24) + 16;
  const inner = Math.max(width - left - PLOT_RIGHT_PX, 1);
  const x = (ms) => Math.min(Math.max(((ms - range[0]) / (range[1] - range[0])) * inner, -1e6), 1e6);
  const frame = { panels, range, moments, width, left, inner, x, ticks: timeTicks(range, inner) };
  const tick = ({ ms, labels }) =>
    labels.map((label, line) => {
      const at = Math.min(left + x(ms), width - widthOfLabels([label]) / 2 - 2);
      return label && el("text", { x: at, y: 15 + 13 * line }, label);
    });
  const axis = el("svg", { class: "axis", width, height: 34, "aria-hidden": true }, frame.ticks.map(tick));
  return { frame, nodes: [panels.map((panel) => drawPanel(panel, frame)), axis] };
}
