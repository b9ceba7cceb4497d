"use strict";
// One plot for each channel, and one for the score. Plotly reads tags in text, so it is given numbers and times only.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const PLOT_CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, responsive: true };
const MARKED_POINTS = 60;

// The band as closed shapes, one for each stretch in which it is known.
function bandOutline(line, x) {
  const outline = { x: [], y: [] };
  let run = [];
  for (let index = 0; index <= x.length; index++) {
    if (line.lower[index] != null && line.upper[index] != null) run.push(index);
    else if (run.length) {
      const back = [...run].reverse();
      outline.x = outline.x.concat(
        run.map((at) => x[at]),
        back.map((at) => x[at]),
        null,
      );
      outline.y = outline.y.concat(
        run.map((at) => line.upper[at]),
        back.map((at) => line.lower[at]),
        null,
      );
      run = [];
    }
  }
  return outline;
}

function channelTraces(line) {
  const x = line.time.map(utc),
    { value, lower, upper, score } = line;
  const where = (isWanted) => {
    const points = [...x.keys()].filter((at) => value[at] !== null && isWanted(at));
    return { x: points.map((at) => x[at]), y: points.map((at) => value[at]), mode: "markers", hoverinfo: "skip" };
  };
  const isAlone = (at) => x.length <= MARKED_POINTS || (value[at - 1] == null && value[at + 1] == null);
  const isWrong = (at) => score[at] >= 1 && lower[at] !== null && (value[at] < lower[at] || value[at] > upper[at]);
  const hover = (word) => ({ hovertemplate: `${word} %{y:,.7~r}<extra></extra>` });
  return [
    { ...bandOutline(line, x), mode: "none", fill: "toself", fillcolor: colour("band"), hoverinfo: "skip" },
    { x, y: line.expected, mode: "lines", line: { width: 0 }, ...hover("expected") },
    { x, y: value, mode: "lines", line: { color: colour("line"), width: 1.5 }, ...hover("value") },
    { ...where(isAlone), marker: { color: colour("line"), size: 4 } },
    { ...where(isWrong), marker: { color: colour("alarm"), size: 6 } },
  ];
}

function scoreTraces(line) {
  const look = { mode: "lines", line: { color: colour("ink"), width: 1.2 }, hovertemplate: "%{y:.2f}<extra></extra>" };
  return [{ x: line.time.map(utc), y: line.value, ...look }];
}

function alertShapes(alerts, [from, to]) {
  return alerts
    .filter((alert) => alert.started_at <= to && (alert.ended_at ?? to) >= from)
    .slice(-300)
    .flatMap((alert) => {
      const x0 = utc(Math.max(alert.started_at, from)),
        x1 = utc(Math.min(alert.ended_at ?? to, to));
      const tall = { yref: "paper", y0: 0, y1: 1, layer: "below", x0 };
      const edge = { ...tall, type: "line", x1: x0, opacity: 0.5, line: { color: colour("alarm"), width: 1 } };
      const span = { ...tall, type: "rect", x1, fillcolor: colour("alarm-wash"), line: { width: 0 } };
      return alert.started_at >= from ? [span, edge] : [span];
    });
}

function layout(height, range, shapes, yaxis) {
  const axis = { gridcolor: colour("grid"), zeroline: false };
  const numbers = { exponentformat: "SI", minexponent: 4, separatethousands: true };
  return {
    height,
    shapes,
    margin: { l: 64, r: 12, t: 8, b: 36 },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("ink") } },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("soft") },
    xaxis: { ...axis, type: "date", range: range.map(utc), hoverformat: "%Y-%m-%d %H:%M:%S", spikethickness: 1 },
    yaxis: { ...axis, ...numbers, type: "linear", fixedrange: true, nticks: 6, ticklabelstandoff: 6, ...yaxis },
  };
}

function clearPanels(holder, keep = 0) {
  for (const panel of [...holder.children].slice(keep)) {
    Plotly.purge(panel.lastChild);
    panel.remove();
  }
}

// `channels` have a `heading` and a `line`. `onZoom` gets a range, or null to undo it.
function drawPanels(holder, channels, score, alerts, range, onZoom) {
  const shapes = alertShapes(alerts, range),
    height = channels.length === 1 ? 340 : 175;
  const dashed = { color: colour("alarm"), width: 1, dash: "dot" };
  const threshold = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: dashed };
  const top = 1.15 * score.value.reduce((most, value) => Math.max(most, value), 1);
  const panels = channels.map(({ heading, line }) => [heading, channelTraces(line), layout(height, range, shapes, {})]);
  panels.push([
    ["score", el("span", { class: "soft" }, "1 or more is anomalous")],
    scoreTraces(score),
    layout(125, range, [...shapes, threshold], { range: [0, top], nticks: 4 }),
  ]);
  clearPanels(holder, panels.length);
  panels.forEach(([heading, traces, look], index) => {
    const isNew = !holder.children[index];
    if (isNew) holder.append(el("div", { class: "panel" }, el("h3", {}), el("div", {})));
    const [title, plot] = holder.children[index].children;
    paint(title, heading);
    plot.style.height = `${look.height}px`;
    Plotly.react(plot, traces, look, PLOT_CONFIG);
    if (!isNew) return;
    plot.on("plotly_doubleclick", () => onZoom(null));
    plot.on("plotly_relayout", (change) => {
      // Plotly leaves out the parts of a time that are zero.
      const whole = (time) => time.replace(" ", "T") + "0000-01-01T00:00:00".slice(time.length);
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
        onZoom(plot.layout.xaxis.range.map((time) => Date.parse(`${whole(time)}Z`)).sort((a, b) => a - b));
      }
    });
  });
}
