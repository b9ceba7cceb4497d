// Which stretch of time is charted. `subject` is the incident or the alert in view, if there is one.

const SAMPLES_BEFORE = 150;
const SAMPLES_AFTER = 60;
const SPANS_MS = { "15 min": 9e5, "1 h": 36e5, "6 h": 216e5, "1 d": 864e5, "7 d": 6048e5 };
const EARLIER = { day: { word: "day before", ms: 864e5 }, week: { word: "week before", ms: 6048e5 } };

// Of some series together: their pace, and the time that is known of them. A silence goes on until now.
function reachOf(abouts, subject) {
  const step = Math.max(...abouts.map((one) => one.step_ms || 0)) || 6e4;
  const isSilent = abouts.some((one) => one.state === "silent" || one.last_ms === undefined);
  const ends = [
    ...abouts.map((one) => one.last_ms),
    isSilent ? clock.nowMs : null,
    subject?.fired_at,
    subject?.ended_at,
  ];
  const [first] = extremes([abouts.map((one) => one.first_ms), subject?.started_at]);
  const last = extremes(ends)[1] + step;
  return { step, first: Math.min(first, last - step), last };
}

function rangeOf({ step, first, last }, subject) {
  if (Array.isArray(view.span)) return view.span;
  // A report has all of its file. The server may find earlier samples than it has scores of.
  const earliest = source.isLive ? -Infinity : first;
  const length = SPANS_MS[view.span];
  if (length) {
    const to = Math.min(last, Math.max(subject ? subject.started_at + length / 2 : last, earliest + length));
    return [Math.max(to - length, earliest), to];
  }
  if (view.span === "all" || !subject) return [Math.max(Math.min(first, last - SAMPLES_BEFORE * step), earliest), last];
  const end = Math.min(subject.ended_at ?? last, last);
  const from = subject.started_at - Math.max(SAMPLES_BEFORE * step, end - subject.started_at);
  return [Math.max(from, earliest), Math.min(end + SAMPLES_AFTER * step, last)];
}

// Time before a series existed is of no interest, unless the reader has asked for it.
function trimmed([from, to], panels, subject) {
  const [first] = extremes([panels.flatMap((panel) => panel.now.time.slice(0, 1)), subject?.started_at]);
  return view.span === null && first > from && first < to ? [first, to] : [from, to];
}

function spanButtons({ step, first, last }, subjectWord) {
  const fitting = Object.keys(SPANS_MS).filter(
    (name) => SPANS_MS[name] > 10 * step && (source.isLive || SPANS_MS[name] < last - first),
  );
  const names = [...fitting, ...(subjectWord && !source.isLive ? ["all"] : [])];
  return el(
    "div",
    { class: "choices", role: "group", "aria-label": "Span of time" },
    button(subjectWord || (source.isLive ? "latest" : "all"), view.span === null, () => change({ span: null })),
    names.map((name) => button(name, view.span === name, () => change({ span: name }))),
  );
}

function earlierButtons() {
  const toggle = (layer) => () => change({ earlier: view.earlier.symmetricDifference(new Set([layer])) });
  return el(
    "div",
    { class: "choices", role: "group", "aria-label": "Compare with" },
    Object.entries(EARLIER).map(([layer, { word }]) => button(word, view.earlier.has(layer), toggle(layer))),
  );
}
