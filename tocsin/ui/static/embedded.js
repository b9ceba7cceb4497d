"use strict";
// The page's data, from the report's own file.

const parsed = {};
const part = (name) => (parsed[name] ??= JSON.parse(byId(`data-${name}`)?.textContent ?? "null"));

function matches(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (series) => words.every((word) => describe(series).toLowerCase().includes(word));
}

// With a point beyond each end, since those of a thinned line can be far apart.
function within(line, [from, to]) {
  const start = Math.max(
    0,
    line.time.findLastIndex((ms) => ms <= from),
  );
  const end = line.time.findIndex((ms) => ms >= to) + 1 || line.time.length;
  return Object.fromEntries(Object.entries(line).map(([name, column]) => [name, column.slice(start, end)]));
}

const source = {
  isLive: false,
  status: () => part("status"),
  alerts(query) {
    const found = (groups) => {
      groups = groups.map((group) => ({ ...group, alerts: group.alerts.filter(matches(query)) }));
      groups = groups.map((group) => ({ ...group, count: group.alerts.length })).filter((group) => group.count);
      return { count: groups.reduce((sum, group) => sum + group.count, 0), groups };
    };
    return { firing: found(part("alerts").firing), ended: found(part("alerts").ended) };
  },
  find(query) {
    const series = part("series").filter(matches(query));
    return { count: series.length, series };
  },
  about: (id) => part("series").find((series) => series.id === id),
  chart(id, range, channels) {
    const { first_ms, last_ms } = this.about(id);
    const isWide = range[1] - range[0] > (last_ms - first_ms) / 2;
    const { lines, score } = (isWide && part(`overview-${id}`)) || part(`chart-${id}`);
    const chosen = channels.map((index) => [index, within(lines[index], range)]);
    return { lines: Object.fromEntries(chosen), score: within(score, range) };
  },
};
