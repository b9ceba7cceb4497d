// The lists of incidents, alerts and series, a page at a time.

const PAGE_ROWS = 100;

function row(place, isCurrent, state, heading, aside, ...rest) {
  const href = link(place);
  return el(
    "a",
    { class: `row ${state.look}`, href, "data-key": place.alert ?? place.series ?? href, "aria-current": isCurrent },
    el("div", {}, el("small", { class: "soft" }, aside), heading),
    rest,
  );
}

// "pump{line=1} flow is …" loses what the heading has said.
const gist = (summary, subject) =>
  summary.startsWith(`${subject} `) ? summary.slice(subject.length + 1).replace(/^is /, "") : summary;

const outcome = (event, ...more) =>
  el(
    "p",
    { class: "outcome" },
    el("b", {}, standing(event).word),
    [lasted(event), ...more].map((text) => text && ` · ${text}`),
  );

function incidentRow(incident) {
  const { id, lead, labels, series_count: count } = incident;
  const heading = count === 1 ? named(lead) : [el("span", { class: "name" }, `${number(count)} series`), tags(labels)];
  return row(
    { incident: id },
    id === view.place.incident,
    standing(incident),
    heading,
    moment(incident.started_at),
    el("p", {}, gist(incident.summary, count === 1 ? lead.name : null)),
    outcome(
      incident,
      incident.severity !== "warning" && incident.severity,
      isOpen(incident) && incident.acknowledged_by && "acknowledged",
    ),
  );
}

const alertRow = (alert, incident, heading = named(alert)) =>
  row(
    { series: alert.series, alert: alert.id, incident },
    alert.id === view.place.alert,
    standing(alert),
    heading,
    moment(alert.started_at),
    el("p", {}, gist(alert.summary, describe(alert))),
    outcome(alert),
  );

function seriesRow(series) {
  const state = SERIES_STATES[series.state];
  return row({ series: series.id }, series.id === view.place.series, state, named(series), state.word);
}

function pager(count, offset, turnTo) {
  const step = (text, to) => {
    const isOff = to < 0 || to >= count;
    return el("button", { type: "button", "aria-disabled": isOff, onclick: () => isOff || turnTo(to) }, text);
  };
  const shown = `${number(offset + 1)} to ${number(Math.min(offset + PAGE_ROWS, count))} of ${number(count)}`;
  return (
    (count > PAGE_ROWS || offset > 0) &&
    el(
      "div",
      { class: "pager choices", "data-key": "pager" },
      step("Previous", offset - PAGE_ROWS),
      el("span", { class: "soft" }, shown),
      step("Next", offset + PAGE_ROWS),
    )
  );
}

function eventRows(rows, rowOf, query, titles) {
  if (query) return rows.map((event) => rowOf(event));
  return [true, false].map((open, index) => {
    const own = rows.filter((event) => isOpen(event) === open);
    return own.length && [el("h2", { "data-key": open }, titles[index]), own.map((event) => rowOf(event))];
  });
}

function showList(tab, { count, rows }, query) {
  const titles = [source.isLive ? "Open" : "Open at the end", "Past"];
  const lists = {
    incidents: () => eventRows(rows, incidentRow, query, titles),
    alerts: () => eventRows(rows, alertRow, query, titles),
    series: () => rows.map(seriesRow),
  };
  const none = { incidents: "No incident so far.", alerts: "No alert so far.", series: "No series has been scored." };
  const turnTo = async (offset) => {
    await change({ offset });
    byId("list").scrollTop = 0;
  };
  const elsewhere = query && tab !== "series" && button("Search all series", undefined, () => chooseTab("series"));
  paint(
    byId("list"),
    count ? lists[tab]() : soft(query ? "None match." : none[tab]),
    elsewhere && el("div", { class: "pager choices" }, elsewhere),
  );
  paint(byId("pages"), pager(count, view.offset, turnTo));
}
