// The top of the page: the figures, the zone, and what is wrong with the deployment.

function showStatus({ title, open, firing, figures, models, findings, loading, provenance }) {
  const figure = (name, value, kind) =>
    el("div", { class: kind }, el("dt", {}, name), el("dd", {}, typeof value === "number" ? number(value) : value));
  const more = models.length > 2 ? ` +${models.length - 2}` : "";
  const subject = [title !== "tocsin" && title, provenance && `setup ${provenance.setup}`].filter(Boolean);
  document.title = (open ? `(${number(open)}) ` : "") + [...subject, "tocsin"].join(" · ");
  paint(
    byId("title"),
    title !== "tocsin" && el("b", {}, title),
    provenance &&
      el("a", { href: link({ made: "how" }) }, `made ${dated(provenance.made_ms)} with setup ${provenance.setup}`),
  );
  paint(
    byId("figures"),
    source.isLive && figure(open === 1 ? "incident open" : "incidents open", open, open ? "alarm" : undefined),
    source.isLive && figure(firing === 1 ? "alert firing" : "alerts firing", firing),
    Object.entries(figures).map(([name, value]) => figure(name === "instances" && value === 1 ? "instance" : name, value)),
    models.length && figure(models.length > 1 ? "models" : "model", models.slice(0, 2).join(", ") + more),
  );
  const choose = (isUtc) => () => {
    clock.isUtc = isUtc;
    source.remember("isUtc", isUtc);
    refresh();
  };
  paint(
    byId("zones"),
    clock.ownZone !== "UTC" && button(zoneName(clock.ownZone), !clock.isUtc, choose(false)),
    button("UTC", clock.zone === "UTC", choose(true)),
  );
  showFindings(loading ? [{ text: "Reading the latest incidents, alerts and scores…" }] : findings);
}

function showFindings(findings) {
  const line = ({ is_fault, is_explained, text }) =>
    el(
      "p",
      { class: is_fault ? "fault" : "note" },
      withCode(text),
      is_explained && [" ", el("a", { href: link({ made: "how" }) }, "See which")],
    );
  paint(byId("findings"), findings.map(line));
}
