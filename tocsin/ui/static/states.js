// How an incident, an alert or a series stands: its look, and a word for those who cannot go by colour.

const ENDINGS = {
  recovered: { look: "well", word: "recovered", text: "came back to normal" },
  returned: { look: "well", word: "data came again", text: "had data again" },
  new_normal: { look: "changed", word: "new normal", text: "did not recover: this is the new normal" },
  dismissed: { look: "idle", word: "marked fine", text: "ended, as someone said that it was fine" },
  suspended: { look: "idle", word: "suspended", text: "ended, by a silence or a rule" },
  expired: { look: "idle", word: "expired", text: "expired" },
};
const SERIES_STATES = {
  firing: { look: "firing", word: "firing" },
  silent: { look: "firing", word: "silent" },
  well: { look: "well", word: "no alert" },
  silenced: { look: "idle", word: "silenced" },
  warming: { look: "idle", word: "warming up" },
  stale: { look: "idle", word: "no score lately" },
  unscored: { look: "idle", word: "not being scored" },
  alerted: { look: "changed", word: "had alerts" },
  calm: { look: "well", word: "no anomaly" },
  short: { look: "idle", word: "too short to score" },
};

const isOpen = (event) => event.state !== "resolved";
const ending = (reason) => ENDINGS[reason] ?? { look: "idle", word: "ended", text: "ended" };
const standing = (event) =>
  isOpen(event) ? { look: "firing", word: source.isLive ? "firing" : "firing at the end" } : ending(event.end_reason);
const badge = ({ look, word }) => el("span", { class: `badge ${look}` }, word);

function lasted(event) {
  const endMs = event.ended_at ?? clock.nowMs;
  return endMs !== null && inWords(endMs - event.started_at);
}

function course(event) {
  const end = isOpen(event)
    ? lasted(event) && `${lasted(event)} ago`
    : `after ${lasted(event)} it ${standing(event).text}`;
  return [`began ${dated(event.started_at)} ${zoneName()}`, end];
}

// An event may have come from anyone who can write to the topic.
const runbook = ({ runbook: href }) =>
  /^https?:\/\//.test(href) && el("a", { class: "action", href, target: "_blank", rel: "noreferrer" }, "Runbook");
