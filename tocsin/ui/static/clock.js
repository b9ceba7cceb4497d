// Times, in the reader's zone or the report's, or else in UTC.

const clock = {
  ownZone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  isUtc: false,
  // The server's, since the reader's may be wrong. A report has none.
  nowMs: null,
  get zone() {
    return this.isUtc ? "UTC" : this.ownZone;
  },
};
const offsetFormats = {};
const LATEST_MS = 8e15;

function offsetMs(ms) {
  offsetFormats[clock.zone] ??= Intl.DateTimeFormat("en", { timeZone: clock.zone, timeZoneName: "longOffset" });
  const offset = /GMT([+-])(\d+):(\d+)/.exec(offsetFormats[clock.zone].format(ms));
  return offset ? `${offset[1]}1` * (offset[2] * 36e5 + offset[3] * 6e4) : 0;
}

// The date, and the time to the millisecond.
function wallClock(ms) {
  ms = Math.min(Math.max(ms, -LATEST_MS), LATEST_MS);
  return new Date(ms + offsetMs(ms)).toJSON().slice(0, -1).split("T");
}

function dated(ms) {
  const [date, time] = wallClock(ms);
  return `${date} ${time.slice(0, 8)}`;
}

// Without the date if that is the date of `nearMs`.
function moment(ms, nearMs = clock.nowMs) {
  const [date, time] = wallClock(ms);
  return nearMs !== null && date === wallClock(nearMs)[0] ? time.slice(0, 8) : dated(ms);
}

const zoneName = (zone = clock.zone) => zone.replace(/^(?=[+-])/, "UTC");
