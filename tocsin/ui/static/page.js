"use strict";
// The page: what is chosen, and what is shown of it. The address after # names the series and the alert.

const POLL_MS = 2000;
const FIRST_CHANNELS = 4,
  MOST_CHANNELS = 16;
const SAMPLES_BEFORE = 150,
  SAMPLES_AFTER = 60;
const SPANS = { "15 min": 9e5, "1 h": 36e5, "1 d": 864e5, "7 d": 6048e5 };
const THINNED = "Long series keep only their extremes, except where an alert begins.";
const ENDINGS = {
  recovered: "back to normal",
  new_normal: "this is the new normal",
  suspended: "suspended by a rule",
  returned: "data came again",
  expired: "the series was forgotten",
};

const view = { tab: "alerts", series: null, alert: null, span: null, channels: null, opened: new Set() };
let turn = 0,
  isDragging = false,
  drawnFrom = "";

const link = (series, alert) => `#series=${series}${alert ? `&alert=${alert}` : ""}`;
const empty = (title, text) => el("p", { class: "empty" }, el("b", {}, title), text);
const button = (text, isOn, onclick, isOff) =>
  el("button", { "aria-pressed": isOn, onclick, disabled: isOff ? "" : undefined }, text);
const change = (changes) => () => refresh(Object.assign(view, changes));
const named = ({ name, labels }) => [
  el("span", { class: "name" }, name),
  Object.entries(labels).map(([label, text]) => [" ", el("span", { class: "tag" }, `${label}=${text}`)]),
];

function showStatus({ title, firing, figures, models, findings, loading }) {
  const figure = (name, value, kind) =>
    el("div", { class: kind }, el("dt", {}, name), el("dd", {}, typeof value === "number" ? number(value) : value));
  const more = models.length > 2 ? ` +${models.length - 2}` : "";
  document.title = `${firing ? `(${number(firing)}) ` : ""}${title === "tocsin" ? "" : `${title} · `}tocsin`;
  paint(byId("title"), title !== "tocsin" && title);
  paint(
    byId("figures"),
    figure(source.isLive ? "firing" : "firing at the end", firing, firing ? "alarm" : undefined),
    Object.entries(figures).map(([name, value]) => figure(name, value)),
    models.length && figure(models.length > 1 ? "models" : "model", models.slice(0, 2).join(", ") + more),
  );
  showFindings(loading ? [{ text: "Reading the latest alerts and scores…" }] : findings);
}

function showFindings(findings) {
  const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));
  const line = ({ is_fault, text }) => el("p", { class: is_fault ? "fault" : "note" }, withCode(text));
  paint(byId("findings"), findings.map(line));
}

function alertRow(alert) {
  const subject = `${describe(alert)} `,
    isChosen = alert.id === view.alert;
  return el(
    "a",
    { class: `row ${alert.state}`, href: link(alert.series, alert.id), "aria-current": isChosen },
    el("div", {}, el("time", { class: "soft" }, moment(alert.started_at)), named(alert)),
    el(
      "p",
      {},
      alert.summary.startsWith(subject) ? alert.summary.slice(subject.length).replace(/^is /, "") : alert.summary,
    ),
  );
}

function groupRow({ started_at, count, alerts }) {
  if (count === 1) return alertRow(alerts[0]);
  const key = `${alerts[0].state} ${started_at}`,
    isOpen = view.opened.has(key);
  const names = [...new Set(alerts.map((alert) => alert.name))];
  const toggle = (event) => {
    event.preventDefault();
    view.opened[isOpen ? "delete" : "add"](key);
    refresh();
  };
  return el(
    "details",
    { open: isOpen ? "" : undefined },
    el(
      "summary",
      {
        class: `row ${alerts[0].state}`,
        onclick: toggle,
        "aria-current": !isOpen && alerts.some(({ id }) => id === view.alert),
      },
      el("div", {}, el("time", { class: "soft" }, moment(started_at)), el("b", {}, `${number(count)} began together`)),
      el("p", {}, names.slice(0, 4).join(", ") + (names.length > 4 ? ", …" : "")),
    ),
    isOpen && [alerts.map(alertRow), andMore(count - alerts.length)],
  );
}

const andMore = (count) => count > 0 && el("p", { class: "soft" }, `and ${number(count)} more; search to find them`);

function alertList({ firing, ended }, query) {
  const section = (title, { count, groups }, none) => [
    el("h2", {}, count ? `${title} · ${number(count)}` : title),
    count ? groups.map(groupRow) : el("p", { class: "soft" }, query ? "None match." : none),
    andMore(groups.reduce((left, group) => left - group.count, count)),
  ];
  return [
    (source.isLive || firing.count) &&
      section(source.isLive ? "Firing" : "Firing at the end", firing, "Nothing is firing."),
    section(source.isLive ? "Recent" : "Ended", ended, "No alert has ended."),
  ];
}

function seriesList({ count, series }, query) {
  const row = (one) => {
    const [kind, word] = one.firing ? ["firing", "firing"] : one.warming_up ? ["warming", "warming up"] : ["", ""];
    const attributes = { class: `row ${kind}`, href: link(one.id), "aria-current": one.id === view.series };
    return el("a", attributes, el("div", {}, el("small", { class: "soft" }, word), named(one)));
  };
  if (!count) return el("p", { class: "soft" }, query ? "None match." : "No series has been scored.");
  return [el("h2", {}, `${number(count)} series`), series.map(row), andMore(count - series.length)];
}

function story(alert) {
  const facts = [
    `Began ${utc(alert.started_at).slice(0, 19)} UTC`,
    alert.ended_at !== null &&
      `ended after ${inWords(alert.ended_at - alert.started_at)}: ${ENDINGS[alert.end_reason]}`,
    alert.peak_score !== null &&
      `${alert.ended_at === null ? "fired at a" : "peak"} score of ${alert.peak_score.toFixed(1)}`,
  ];
  return el(
    "div",
    { class: `story ${alert.state}` },
    el("p", {}, el("b", {}, alert.state === "firing" ? "Firing" : "Resolved"), alert.summary),
    el("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
  );
}

function rangeOf(about, alert, span) {
  if (Array.isArray(span)) return span;
  const step = about.step_ms || 1000,
    silent = about.alerts.filter((one) => one.kind === "no_data");
  const last = Math.max(about.last_ms, ...silent.map((one) => one.fired_at)) + step;
  let [from, to] = [last - (SPANS[span] ?? Infinity), last];
  if (span === "alert") {
    const end = alert.ended_at ?? Infinity,
      before = Math.max(SAMPLES_BEFORE * step, Math.min(end, last) - alert.started_at);
    [from, to] = [alert.started_at - before, Math.min(last, end + SAMPLES_AFTER * step)];
  }
  return [to > about.first_ms ? Math.max(from, about.first_ms) : from, Math.max(to, from + step)];
}

async function detail() {
  const about = view.series && (await source.about(view.series));
  if (!about) {
    const why = view.series
      ? empty("This series is not known here", "It has had no alert, and no sample lately.")
      : empty("Nothing to show yet", "Series appear here as soon as their samples are scored.");
    return { head: why };
  }
  const alert = about.alerts.find(({ id }) => id === view.alert);
  const told = alert ?? about.alerts.findLast(({ state }) => state === "firing");
  const facts = [
    about.warming_up && "Warming up",
    about.step_ms && `a sample about every ${inWords(about.step_ms)}`,
    about.channels.length && `the latest at ${moment(about.last_ms)} UTC`,
    about.model && `scored by ${about.model}`,
  ]
    .filter(Boolean)
    .join(" · ");
  const head = [
    el("h1", {}, named(about)),
    el(
      "p",
      { class: "soft" },
      facts.replace(/^./, (first) => first.toUpperCase()),
    ),
    told && story(told),
  ];
  const drawn = about.drawn ?? [...about.channels.keys()];
  if (!drawn.length) return { head: [head, empty("No chart", "No samples of this series are held here.")] };

  const blame = new Map(told?.channels.map((culprit) => [about.channels.indexOf(culprit.channel), culprit.blame]));
  const ranked = [...new Set([...blame.keys(), ...drawn])].filter((index) => drawn.includes(index));
  const shown = view.channels ?? ranked.slice(0, FIRST_CHANNELS);
  const span = view.span ?? (alert ? "alert" : "all"),
    range = rangeOf(about, alert, span);
  const chart = await source.chart(about.id, range, shown);

  const spans = Object.keys(SPANS).filter(
    (name) => SPANS[name] < about.last_ms - about.first_ms && SPANS[name] > 10 * about.step_ms,
  );
  const key = [
    ["value", "value"],
    ["band", "expected"],
    ["span", "alert"],
  ].map(([kind, word]) => el("span", { class: kind }, word));
  const ranges = alert || spans.length || span !== "all" ? [alert && "alert", ...spans, "all"].filter(Boolean) : [];
  head.push(
    el(
      "div",
      { class: "toolbar" },
      el("div", { class: "legend soft" }, key, `Times in UTC. Drag to zoom. ${source.isLive ? "" : THINNED}`),
      el(
        "div",
        { class: "choices" },
        ranges.map((name) => button(name, name === span, change({ span: name }))),
      ),
    ),
  );
  const toggle = (index) => () => {
    const isOn = shown.includes(index);
    change({ channels: isOn ? shown.filter((other) => other !== index) : [...shown, index].slice(-MOST_CHANNELS) })();
  };
  const foot = ranked.length > FIRST_CHANNELS && [
    el(
      "p",
      { class: "soft", "data-shown": `${about.id} ${shown}` },
      `${shown.length} of ${number(about.channels.length)} channels`,
    ),
    el(
      "div",
      { class: "choices" },
      drawn.map((index) => button(about.channels[index], shown.includes(index), toggle(index))),
    ),
  ];
  if (!chart.score.time.length) {
    const text = "The page holds the latest samples, and those around the alerts that it has seen.";
    return { head: [head, empty("No samples from this time", text)] };
  }
  const share = (index) => Math.round(100 * (blame.get(index) ?? 0));
  const channels = shown.map((index) => ({
    heading: [
      about.channels[index],
      ranked.length > 1 && share(index) >= 5 && el("span", { class: "tag blame" }, `${share(index)}% of the blame`),
    ],
    line: chart.lines[index],
  }));
  const identity = JSON.stringify([view, range, about.alerts, source.isLive && chart]);
  return { head, foot, identity, panels: [channels, chart.score, about.alerts, range] };
}

function showDetail({ head, foot, identity = "", panels }) {
  paint(byId("about"), head);
  paint(byId("channels"), foot);
  if (identity === drawnFrom || isDragging) return;
  drawnFrom = identity;
  if (panels) drawPanels(byId("panels"), ...panels, (span) => change({ span })());
  else clearPanels(byId("panels"));
}

// Until the reader chooses: the newest alert, else the first series. A report opens on the whole of that series.
async function chooseFirst() {
  const { firing, ended } = await source.alerts("");
  const alert = [...firing.groups, ...ended.groups][0]?.alerts[0];
  const series = alert?.series ?? (await source.find("")).series[0]?.id;
  const id = source.isLive ? alert?.id : undefined;
  if (isChosen() || (series === view.series && id === view.alert)) return;
  Object.assign(view, { series, alert: id, span: null, channels: null });
}

const isChosen = () => document.body.classList.contains("chosen");

async function refresh() {
  const mine = ++turn,
    query = byId("search").value.trim(),
    tab = view.tab;
  for (const name of ["alerts", "series"]) byId(`tab-${name}`).setAttribute("aria-pressed", name === tab);
  try {
    if (!isChosen()) await chooseFirst();
    const answers = [source.status(), tab === "alerts" ? source.alerts(query) : source.find(query), detail()];
    const [status, found, details] = await Promise.all(answers);
    if (mine !== turn) return;
    showStatus(status);
    paint(byId("list"), (tab === "alerts" ? alertList : seriesList)(found, query));
    showDetail(details);
  } catch (error) {
    showFindings([{ is_fault: true, text: `This page is out of date: ${error.message}. Is \`tocsin ui\` running?` }]);
  }
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  Object.assign(view, { series: address.get("series"), alert: address.get("alert"), span: null, channels: null });
  document.body.classList.toggle("chosen", Boolean(view.series));
  drawnFrom = null;
  return refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

for (const tab of ["alerts", "series"]) byId(`tab-${tab}`).onclick = change({ tab });
byId("search").oninput = refresh;
// Redrawing would end a drag. And whoever works with a chart has chosen it.
byId("panels").onpointerdown = () => (isDragging = true);
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (isDragging = false));
byId("detail").onpointerdown = () => {
  if (isChosen() || !view.series) return;
  history.replaceState(null, "", link(view.series, view.alert));
  document.body.classList.add("chosen");
};
matchMedia("(prefers-color-scheme: dark)").onchange = () => refresh((drawnFrom = null));
onhashchange = followAddress;
followAddress().then(() => source.isLive && setTimeout(poll, POLL_MS));
