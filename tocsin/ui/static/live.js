"use strict";
// The page's data, from its server.

async function ask(path, query = []) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(30000) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const source = {
  isLive: true,
  status: () => ask("status"),
  alerts: (q) => ask("alerts", { q }),
  find: (q) => ask("series", { q }),
  about: (id) => ask(`series/${encodeURIComponent(id)}`),
  chart: (id, [from, to], channels) =>
    ask(`series/${id}/chart`, [
      ["from", Math.floor(from)],
      ["to", Math.ceil(to)],
      ...channels.map((index) => ["channel", index]),
    ]),
};
