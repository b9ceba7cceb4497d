// Acknowledging, silencing and giving feedback, and what has been done so far.

const ACTIONS = {
  ack: { label: "Acknowledge", done: "Acknowledged", effect: "Tells the others, and the pager, that you are on it." },
  silence: { label: "Silence", done: "Silenced", effect: "Ends its alerts, and raises none for a time." },
  fine: {
    label: "This is fine",
    done: "Marked fine",
    effect: "Ends it. The like of it is quiet from now on, and something clearly larger still alerts.",
  },
  real: {
    label: "This is real",
    done: "Marked real",
    effect: "Keeps it from being learned as normal, so that a repeat pages.",
  },
};
const SILENCES_S = { "1 hour": 3600, "4 hours": 14400, "1 day": 86400, "1 week": 604800 };

const deed = ({ kind, by, why, to }) =>
  `${ACTIONS[kind].done} by ${by}${kind === "silence" ? ` until ${moment(to)}` : ""}${why ? `: ${why}` : ""}`;

async function act(request) {
  // The answer belongs to what was in view when it was asked for.
  const acting = (view.acting = { ...view.acting, isBusy: true, said: "Waiting for the pipeline…", isFault: false });
  refresh();
  try {
    const { touched } = await source.act({ by: source.recall("by") ?? "", ...request });
    Object.assign(acting, { kind: null, said: `Done, for ${counted(touched, "series", "series")}.` });
  } catch (error) {
    Object.assign(acting, { said: error.message, isFault: true });
  }
  acting.isBusy = false;
  await refresh();
  if (view.acting === acting && document.activeElement === document.body) byId("said")?.focus({ preventScroll: true });
}

function actionForm(kind, subject) {
  const onsubmit = (event) => {
    event.preventDefault();
    const { by, why, duration } = Object.fromEntries(new FormData(event.target));
    source.remember("by", by);
    if (!view.acting.isBusy) act({ action: kind, subject, why, duration_s: duration && Number(duration) });
  };
  const field = (title, control) => el("label", { class: "soft" }, title, control);
  const durations = Object.entries(SILENCES_S).map(([name, value]) => el("option", { value }, name));
  return el(
    "form",
    { "data-key": `${kind} ${subject}`, "aria-label": ACTIONS[kind].label, onsubmit },
    el("p", {}, ACTIONS[kind].effect),
    kind === "silence" && field("For", el("select", { name: "duration" }, durations)),
    field(
      "Your name",
      el("input", { name: "by", value: source.recall("by") ?? "", maxlength: 100, autocomplete: "name" }),
    ),
    field("Why, if you like", el("input", { name: "why", maxlength: 1000, autocomplete: "off" })),
    el("button", { class: "action main", "aria-disabled": Boolean(view.acting.isBusy) }, "Confirm"),
  );
}

// `subjects` gives the id that each kind of action on offer is for. `done` are the actions so far.
function actionBar(event, subjects, done = []) {
  const { kind: chosen, said, isFault, isBusy } = view.acting;
  const offers = Object.keys(ACTIONS).filter((kind) => view.mayAct && subjects[kind]);
  const offer = (kind) => {
    const onclick = () => isBusy || change({ acting: { kind: kind === chosen ? null : kind } });
    return el(
      "button",
      { class: "action", "data-key": kind, "aria-expanded": kind === chosen, onclick },
      ACTIONS[kind].label,
    );
  };
  const undo = (action) => () => isBusy || act({ action: "undo", subject: action.id });
  const standing = (action) =>
    el(
      "p",
      { class: "done", "data-key": action.id },
      deed(action),
      view.mayAct && action.kind !== "ack" && el("button", { onclick: undo(action) }, "Take back"),
    );
  return [
    done.filter((action) => action.kind !== "silence" || action.to > clock.nowMs).map(standing),
    el("div", { class: "actions", "data-key": "actions" }, event && runbook(event), offers.map(offer)),
    offers.includes(chosen) && actionForm(chosen, subjects[chosen]),
    view.mayAct &&
      el("p", { id: "said", role: "status", tabindex: -1, class: isFault ? "fault" : undefined }, withCode(said ?? "")),
  ];
}

function closeActionForm() {
  if (!view.acting.kind || view.acting.isBusy) return;
  byId("about").querySelector(".actions [aria-expanded=true]")?.focus();
  change({ acting: {} });
}
