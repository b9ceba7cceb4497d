// One incident: its summary, its leading series on one time axis, its timeline, and all its members.

const without = (labels, shared) => Object.fromEntries(Object.entries(labels).filter(([label]) => !(label in shared)));

function timelineCard({ timeline: events, actions = [] }) {
  const timeline = [...events, ...actions.map((one) => ({ ...one, text: deed(one) }))].sort((a, b) => a.at - b.at);
  const step = ({ at, kind, text, end_reason }, index) =>
    el(
      "li",
      { class: kind === "ended" ? ending(end_reason).look : ["alert", "firing"].includes(kind) ? "firing" : "idle" },
      el("time", { class: "soft" }, moment(at, timeline[Math.max(index - 1, 0)].at)),
      el("span", {}, kind === "ended" ? `${text} ${ending(end_reason).text}` : text),
    );
  return card("Timeline", el("ol", { class: "timeline" }, timeline.map(step)));
}

function membersCard(incident, { count, rows }) {
  const member = (series) => {
    const state = SERIES_STATES[series.state];
    const heading = named({ name: series.name, labels: without(series.labels, incident.labels) });
    const joined = series.started_at !== null && `from ${moment(series.started_at, incident.started_at)}`;
    const aside = [joined, source.isLive && `now ${state.word}`].filter(Boolean).join(" · ");
    return row(
      { series: series.id, incident: incident.id },
      false,
      source.isLive ? state : { look: "plain" },
      heading,
      aside,
    );
  };
  const oninput = (event) => change({ memberQuery: event.target.value, memberOffset: 0 });
  const search = { type: "search", placeholder: "Find among them", "aria-label": "Find among them", maxlength: 500 };
  const isCut = !view.memberQuery && count < incident.series_count;
  return card(
    "Series",
    isCut && soft(`Only ${number(count)} of its ${number(incident.series_count)} series are known here.`),
    incident.series_count > 10 && el("input", { ...search, "data-key": incident.id, oninput }),
    el("div", { id: "members" }, count ? rows.map(member) : soft("None match.")),
    pager(count, view.memberOffset, (memberOffset) => change({ memberOffset })),
  );
}

async function leadingCharts(incident) {
  const leading = incident.leading.filter((about) => about.drawn?.includes(about.channels[0]) ?? true);
  if (!leading.length) return { nodes: empty("No charts", LEFT_OUT) };
  const reach = reachOf(leading, incident);
  const range = rangeOf(reach, incident);
  const charts = await Promise.all(
    leading.map((one) => source.chart(one.id, incident.id, range, one.channels.slice(0, 1))),
  );
  const panels = leading.flatMap((about, index) => {
    const place = link({ series: about.id, incident: incident.id });
    const title = named({ name: about.name, labels: without(about.labels, incident.labels) });
    const headingOf = (channel) => el("a", { href: place }, title, channel !== "value" && ` ${channel}`);
    return panelsOf(about, charts[index], [260, 170, 120][leading.length - 1] ?? 84, headingOf);
  });
  if (panels.length) return chartsCard({ panels, charts, range, reach, subject: incident, subjectWord: "incident" });
  const isPending = charts.some((chart) => chart.is_pending);
  return {
    nodes: isPending ? empty("Reading its samples…", "") : empty("No charts", "No samples of its time are held."),
  };
}

async function incidentView(id) {
  const [incident, members] = await Promise.all([
    source.incident(id),
    source.members(id, view.memberQuery, view.memberOffset),
  ]);
  if (!incident) return { nodes: empty("This incident is not known here", "Incidents are kept for 90 days.") };
  const { frame, nodes } = await leadingCharts(incident);
  const state = standing(incident);
  const size = el("b", {}, `${counted(incident.series_count, "series", "series")} `);
  const head = el(
    "div",
    { class: `story ${state.look}`, "data-key": id },
    el("p", {}, badge(state), size, tags(incident.labels)),
    el("h1", {}, incident.summary),
    soft(sentence(incident.severity, ...course(incident))),
    actionBar(
      incident,
      { ack: isOpen(incident) && !incident.acknowledged_by && id, silence: id, fine: id, real: id },
      incident.actions,
    ),
  );
  const foot = el(
    "div",
    { class: "columns", "data-key": "foot" },
    timelineCard(incident),
    membersCard(incident, members),
  );
  return { frame, nodes: [head, nodes, foot] };
}
