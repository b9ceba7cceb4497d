// The charts of a view, with their controls, their legend, and what they leave out.

const LEGEND = {
  value: "value",
  band: "expected",
  wrong: "far off",
  alert: "alert",
  day: EARLIER.day.word,
  week: EARLIER.week.word,
  limit: "limit",
  maintenance: "maintenance",
  silence: "silenced",
};

// One for each channel of a `chart` from the source. `headingOf` gets a channel's name.
function panelsOf(about, chart, height, headingOf) {
  return chart.channels.map((channel) => ({
    ...channel,
    key: `${about.id} ${channel.name}`,
    title: `${describe(about)} ${channel.name}`,
    heading: [
      headingOf(channel.name),
      channel.is_rate && el("span", { class: "tag" }, "a counter, shown per second"),
      channel.limits.map(({ kind, level }) =>
        el("span", { class: "tag" }, `${kind === "full" ? "full at" : kind} ${level}`),
      ),
      !channel.now.time.length && el("span", { class: "tag" }, "no samples from this time"),
    ],
    alerts: about.alerts,
    windows: chart.windows,
    height,
  }));
}

function scorePanel(about, chart) {
  const heading = ["score", el("span", { class: "soft" }, "1 or more is anomalous")];
  const look = { isScore: true, floor: [0, 1], limits: [{ level: 1 }], height: 84 };
  return {
    key: "score",
    title: "the score",
    heading,
    now: chart.score,
    alerts: about.alerts,
    windows: chart.windows,
    ...look,
  };
}

function caveats(panels, charts) {
  const hasValue = (line) => line?.value.some((value) => value !== null);
  const isUnscored = ({ now, isScore }) => !isScore && hasValue(now) && !now.lower;
  if (charts.some((chart) => chart.is_pending)) return ["Reading earlier samples…"];
  return [
    panels.some((panel) => panel.isThin) &&
      "Samples were left out here to save space. Dots with no line between them are the extremes of longer stretches." +
        (source.isLive ? "" : " `--scores` writes every sample."),
    charts.some((chart) => chart.is_cut) && "Not all samples of this time could be read. A shorter span may show them.",
    source.isLive && panels.some(isUnscored) && "Where there is no band, no score of that time is held.",
    ...[...view.earlier].map(
      (layer) =>
        !panels.some((panel) => hasValue(panel[layer])) && `There are no samples from the ${EARLIER[layer].word}.`,
    ),
  ].filter(Boolean);
}

function chartsCard({ panels, charts, range, reach, subject, subjectWord }) {
  const { paddingLeft, paddingRight } = getComputedStyle(byId("detail"));
  const width = Math.max(byId("detail").clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight) - 2, 200);
  const { frame, nodes } = drawPlots(
    panels,
    trimmed(range, panels, subject),
    subject ? [subject.started_at] : [],
    width,
  );
  const plots = el(
    "div",
    { id: "plots", tabindex: 0, role: "group", "aria-label": "Charts. The arrow keys read their values." },
    nodes,
    el("div", { id: "cursor" }),
  );
  const isDrawn = (kind) => plots.querySelector(`.panel:not([data-key="score"]) .${kind}`);
  const legend = Object.keys(LEGEND)
    .filter(isDrawn)
    .map((kind) => el("span", { class: kind }, LEGEND[kind]));
  return {
    frame,
    nodes: [
      el(
        "div",
        { class: "toolbar", "data-key": "toolbar" },
        el("div", { class: "legend soft" }, legend, el("i", {}, "Drag to zoom")),
        earlierButtons(),
        spanButtons(reach, subjectWord),
      ),
      el(
        "div",
        { class: "caveats", "data-key": "caveats" },
        caveats(panels, charts).map((text) => soft(withCode(text))),
      ),
      el("section", { class: "card charts", "data-key": "charts" }, el("h2", { class: "unseen" }, "Charts"), plots),
    ],
  };
}
