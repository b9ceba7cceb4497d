// The page's data, from its server.

async function ask(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  const address = `api/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(pairs)}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(30000) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function post(request) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("api/actions", {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    referrerPolicy: "same-origin",
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const source = {
  isLive: true,
  remember: (name, value) => localStorage.setItem(name, JSON.stringify(value)),
  recall: (name) => JSON.parse(localStorage.getItem(name)),
  act: post,
  status: () => ask(["status"]),
  list: (tab, q, offset) => ask([tab], { q, offset }),
  incident: (id) => ask(["incidents", id]),
  members: (id, q, offset) => ask(["incidents", id, "members"], { q, offset }),
  about: (id, incident) => ask(["series", id], { incident }),
  chart: (id, incident, [from, to], channel) =>
    ask(["series", id, "chart"], {
      incident,
      from: Math.floor(from),
      to: Math.ceil(to),
      channel,
      with: [...view.earlier],
    }),
};
