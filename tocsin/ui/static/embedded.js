// The page's data, from the report's own file.

const parsed = {};
const part = (name) => (parsed[name] ??= JSON.parse(byId(`data-${name}`)?.textContent ?? "null"));
const seriesById = () => (parsed.byId ??= new Map(part("series").map((series) => [series.id, series])));
const alertsBySeries = () => (parsed.bySeries ??= Map.groupBy(part("alerts"), (alert) => alert.series));

// As search.py does it.
const wordsOf = (text) =>
  text
    .toLowerCase()
    .replaceAll('="', "=")
    .split(/[\s{},"*]+/)
    .filter(Boolean);
const searchable = (item) =>
  (item.text ??= ` ${wordsOf(item.lead ? item.series.join(" ") : describe(item)).join(" ")} `);

function pageOf(items, query, offset) {
  const words = wordsOf(query);
  const event = items.find((item) => item.summary && item.id === query);
  if (event) items = [event];
  else if (words.length) {
    const exact = words.flatMap((word) => [` ${word} `, ` ${word} `, `=${word} `]);
    const rank = (text) => (text === ` ${words.join(" ")} ` ? 1e6 : exact.filter((form) => text.includes(form)).length);
    items = items
      .filter((item) => words.every((word) => searchable(item).includes(word)))
      .map((item) => [rank(searchable(item)), item])
      .sort((a, b) => b[0] - a[0])
      .map(([, item]) => item);
  }
  return { count: items.length, rows: items.slice(offset, offset + PAGE_ROWS) };
}

// With a point beyond each end, since those of a thinned line can be far apart. `earlierMs` moves that time up.
function within({ time, skips, ...columns }, [from, to], earlierMs = 0) {
  const isOutside = !(time.at(-1) + earlierMs >= from && time[0] + earlierMs <= to);
  const start = isOutside
    ? time.length
    : Math.max(
        time.findLastIndex((ms) => ms + earlierMs <= from),
        0,
      );
  const end = time.findIndex((ms) => ms + earlierMs >= to) + 1 || time.length;
  return {
    ...Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, column.slice(start, end)])),
    time: time.slice(start, end).map((ms) => ms + earlierMs),
    skips: skips.filter((at) => at > start && at < end).map((at) => at - start),
  };
}

const source = {
  isLive: false,
  remember() {},
  recall() {},
  status: () => part("status"),
  list: (tab, query, offset) => pageOf(part(tab), query, offset),
  incident(id) {
    const incident = part("incidents").find((one) => one.id === id);
    return incident && { ...incident, leading: incident.leading.map((one) => ({ ...this.about(one.id), ...one })) };
  },
  members(id, query, offset) {
    const known = (part(`members-${id}`) ?? []).filter(([series]) => seriesById().has(series));
    return pageOf(
      known.map(([series, started_at]) => ({ ...seriesById().get(series), started_at })),
      query,
      offset,
    );
  },
  about(id) {
    const alerts = (alertsBySeries().get(id) ?? []).toSorted((a, b) => a.started_at - b.started_at);
    return seriesById().has(id) && { drawn: [], ...seriesById().get(id), alerts };
  },
  chart(id, _, range, names) {
    const { channels, score, windows } = part(`chart-${id}`);
    const cut = (name) => {
      const channel = channels.find((one) => one.name === name);
      const earlier = [...view.earlier].map((layer) => [layer, within(channel.now, range, EARLIER[layer].ms)]);
      return { ...channel, ...Object.fromEntries(earlier), now: within(channel.now, range) };
    };
    return { channels: names.map(cut), score: within(score, range), windows };
  },
};
