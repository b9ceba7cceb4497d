// What is chosen, and keeping the page up to date with it.

const POLL_MS = 2000;
const TABS = ["incidents", "alerts", "series"];
// What holds only until the reader goes to another incident or series.
const fresh = () => ({
  span: null,
  channels: null,
  memberQuery: "",
  memberOffset: 0,
  showsAllAlerts: false,
  acting: {},
});
const view = { tab: null, offset: 0, place: {}, isPinned: false, mayAct: false, earlier: new Set(), ...fresh() };
// By address: how the reader left it.
const visited = new Map();
let turn = 0;
let pendingScroll = null;

const change = (changes) => refresh(Object.assign(view, changes));
const chooseTab = (tab) => change({ tab, offset: 0 });

// Until the reader chooses: the first incident, or else the first alert, or else the first series.
async function firstPlace() {
  for (const tab of TABS) {
    const [first] = (await source.list(tab, "", 0)).rows;
    const place = { incidents: { incident: first?.id }, alerts: { series: first?.series, alert: first?.id } }[tab];
    if (first) return { tab, place: place ?? { series: first.id } };
  }
  return { tab: TABS[0], place: {} };
}

function detailView(place, status) {
  if (place.made && status.provenance) return provenanceView(status.provenance);
  if (place.series) return seriesView(place);
  if (place.incident) return incidentView(place.incident);
  return { nodes: empty("Nothing to show yet", "Series appear here as soon as their samples are scored.") };
}

async function refresh() {
  const mine = ++turn;
  try {
    const [status, first] = await Promise.all([source.status(), !view.isPinned && firstPlace()]);
    if (mine !== turn) return;
    clock.nowMs = status.now_ms ?? null;
    clock.ownZone = status.zone ?? clock.ownZone;
    view.mayAct = Boolean(status.may_act);
    showStatus(status);
    if (first && !view.isPinned) view.place = first.place;
    view.tab ??= source.isLive || !first ? TABS[0] : first.tab;
    const { tab, offset, place } = view;
    const query = byId("search").value.trim();
    for (const name of TABS) byId(`tab-${name}`).setAttribute("aria-pressed", name === tab);
    const showFound = async () => {
      const found = await source.list(tab, query, offset);
      if (mine === turn) showList(tab, found, query);
    };
    const [detail] = await Promise.all([detailView(place, status), showFound()]);
    if (mine === turn) showDetail(detail);
  } catch (error) {
    if (!source.isLive) throw error;
    if (mine !== turn) return;
    document.body.classList.add("outdated");
    showFindings([{ is_fault: true, text: `This page is out of date: ${error.message}. Is \`tocsin ui\` running?` }]);
  }
}

function showDetail({ nodes, frame, place }) {
  document.body.classList.remove("outdated");
  if (place && view.isPinned) pin(place);
  // Redrawing would move the charts under a drag.
  if (pointer.dragMs !== null) return;
  paint(byId("about"), nodes);
  pointer.frame = frame;
  showPointer();
  if (pendingScroll) {
    const search = byId("about").querySelector("input[type=search]");
    if (search) search.value = view.memberQuery;
    byId("detail").scrollTop = pendingScroll.detail;
    scrollTo(0, pendingScroll.page);
    if (!document.activeElement.checkVisibility() || document.activeElement === document.body) {
      const link = [...document.links].find((one) => one.hash === pendingScroll.towards && one.checkVisibility());
      (link ?? byId("detail")).focus({ preventScroll: true });
    }
    pendingScroll = null;
  }
}

function followAddress(event) {
  if (event) {
    const state = Object.fromEntries(Object.keys(fresh()).map((name) => [name, view[name]]));
    const scroll = { detail: byId("detail").scrollTop, page: scrollY, towards: location.hash };
    visited.set(new URL(event.oldURL).hash, { state, scroll });
  }
  const { state = fresh(), scroll = { detail: 0, page: 0 } } = visited.get(location.hash) ?? {};
  const place = addressed();
  Object.assign(view, state, { place, isPinned: Boolean(place.series || place.incident || place.made) });
  document.body.classList.toggle("chosen", view.isPinned);
  pendingScroll = event ? scroll : null;
  pointer.ms = null;
  return refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

history.scrollRestoration = "manual";
clock.isUtc = Boolean(source.recall("isUtc"));
for (const tab of TABS) byId(`tab-${tab}`).onclick = () => chooseTab(tab);
byId("search").oninput = () => change({ offset: 0 });
// Whoever works with what was first shown has chosen it.
for (const name of ["pointerdown", "keydown"]) {
  byId("detail").addEventListener(name, () => view.isPinned || !Object.keys(view.place).length || pin(view.place));
}
byId("detail").addEventListener("keydown", ({ key }) => key === "Escape" && closeActionForm());
let drawnWidth = innerWidth;
onresize = () => drawnWidth !== innerWidth && refresh((drawnWidth = innerWidth));
onhashchange = followAddress;
followAddress().then(() => source.isLive && setTimeout(poll, POLL_MS));
