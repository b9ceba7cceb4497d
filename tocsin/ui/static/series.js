// One series: the alert in view, its channels, its other alerts, and the rules that apply to it.

const FIRST_CHANNELS = 4;
const MOST_CHANNELS = 16;
const LISTED_ALERTS = 20;
const LEFT_OUT = "They were left out to keep this report small. `--scores` writes every sample.";

function story(alert, bar) {
  const { later, peak_score: score } = alert;
  const state = standing(alert);
  const further =
    later && `${later.channel} has since gone further off: at ${moment(later.time_ms, alert.started_at)} it was`;
  return el(
    "div",
    { class: `story ${state.look}`, "data-key": alert.id },
    el("p", {}, badge(state), alert.summary),
    later && el("p", {}, `${further} ${against(later.value, later.lower, later.upper)}`),
    soft(
      sentence(
        ...course(alert),
        score !== null && `${isOpen(alert) ? "fired at a" : "peak"} score of ${score.toFixed(1)}`,
        alert.full_at && `full at about ${dated(alert.full_at)}`,
      ),
    ),
    bar,
  );
}

function seriesHead(about, incident) {
  const facts = [
    about.state === "short" && `only ${counted(about.samples, "sample")}, so it could not alert`,
    about.step_ms && `a sample about every ${inWords(about.step_ms)}`,
    about.model && `the latest at ${moment(about.last_ms)}`,
    about.model && about.state !== "short" && `scored by ${about.model}`,
  ];
  return el(
    "div",
    { "data-key": about.id },
    incident && el("a", { class: "up", href: link({ incident }) }, "← Its incident"),
    el("h1", {}, named(about)),
    soft(badge(SERIES_STATES[about.state]), sentence(...facts)),
  );
}

function channelsCard(about, drawn, shown) {
  const toggle = (name) => () => {
    const others = shown.filter((other) => other !== name);
    change({ channels: shown.includes(name) && others.length ? others : [...others, name].slice(-MOST_CHANNELS) });
  };
  const leftOut = about.channels.filter((name) => !drawn.includes(name));
  return (
    (drawn.length > FIRST_CHANNELS || leftOut.length > 0) &&
    card(
      "Channels",
      soft(`${shown.length} of ${number(about.channels.length)} are shown`),
      el(
        "div",
        { class: "choices channels" },
        drawn.map((name) => button(name, shown.includes(name), toggle(name))),
      ),
      leftOut.length && [soft(withCode(`These have no charts. ${LEFT_OUT}`)), el("p", {}, leftOut.join(", "))],
    )
  );
}

function alertsCard(about, incident) {
  const alerts = about.alerts.toReversed();
  const shown = view.showsAllAlerts ? alerts : alerts.slice(0, LISTED_ALERTS);
  const more = button(`Show all ${number(alerts.length)}`, undefined, () => change({ showsAllAlerts: true }));
  return card(
    "Alerts",
    alerts.length
      ? shown.map((alert) => alertRow(alert, incident, el("b", {}, alert.kind.replace("_", " "))))
      : soft("It has had none."),
    shown.length < alerts.length && el("div", { class: "pager choices" }, more),
    about.alerts_left_out && soft(`${number(about.alerts_left_out)} more are not listed here.`),
  );
}

async function seriesCharts(about, alert, subject, incident) {
  const drawn = about.drawn ?? about.channels;
  const blame = new Map(alert?.channels.map((culprit) => [culprit.channel, culprit.blame]));
  const ranked = [...new Set([alert?.later?.channel, ...blame.keys(), ...drawn])].filter((name) =>
    drawn.includes(name),
  );
  const shown = view.channels ?? ranked.slice(0, FIRST_CHANNELS);
  const chooser = channelsCard(about, drawn, shown);
  if (about.drawn?.length === 0) return { nodes: [empty("This series has no charts here", LEFT_OUT), chooser] };

  const reach = reachOf([about], subject);
  const range = rangeOf(reach, subject);
  const chart = await source.chart(about.id, incident, range, shown);
  if (!chart?.channels.length) return { nodes: empty("No charts", "No samples of this series are held.") };
  const share = (name) => Math.round(100 * (blame.get(name) ?? 0));
  const verdict = (name) => {
    if (name === alert?.later?.channel) return "furthest off";
    return ranked.length > 1 && share(name) >= 5 && `${share(name)}% of the blame${alert.later ? " at first" : ""}`;
  };
  const headingOf = (name) => [name, verdict(name) && el("span", { class: "tag blame" }, verdict(name))];
  const panels = panelsOf(about, chart, chart.channels.length === 1 ? 300 : 140, headingOf);
  if (chart.score.value.some((score) => score !== null)) panels.push(scorePanel(about, chart));
  const subjectWord = subject && (alert ? "alert" : "incident");
  const { frame, nodes } = chartsCard({ panels, charts: [chart], range, reach, subject, subjectWord });
  return { frame, nodes: [nodes, chooser] };
}

// The alert that belongs to the incident that the reader came from, or else the one that fires.
function impliedAlert(alerts, incident) {
  if (!incident) return alerts.findLast(isOpen);
  const end = (event) => event.ended_at ?? Infinity;
  return alerts.find((one) => one.started_at <= end(incident) && end(one) >= incident.started_at);
}

async function seriesView({ series, alert: alertId, incident: incidentId }) {
  const [about, incident] = await Promise.all([
    source.about(series, incidentId),
    incidentId && source.incident(incidentId),
  ]);
  if (!about) return { nodes: empty("This series is not known here", "It has had no alert, and no sample lately.") };
  const alert = about.alerts.find(({ id }) => id === alertId) ?? impliedAlert(about.alerts, incident);
  const { frame, nodes } = await seriesCharts(about, alert, alert ?? (incident || undefined), incidentId);
  const rules = about.rules && card("Rules", about.rules.length ? texts(about.rules) : soft("None applies to it."));
  const foot = el("div", { class: "columns", "data-key": "foot" }, alertsCard(about, incidentId), rules);
  const done = about.actions?.filter((action) => action.kind === "silence" || action.subject === alert?.id);
  const bar = actionBar(alert, { silence: series, fine: alert?.id, real: alert?.id }, done);
  return {
    frame,
    nodes: [
      seriesHead(about, incident && incidentId),
      alert ? story(alert, bar) : el("div", { "data-key": "bar" }, bar),
      nodes,
      foot,
    ],
    // So that it stays in view when it ends.
    place: alert && !alertId && { series, alert: alert.id, incident: incidentId },
  };
}
