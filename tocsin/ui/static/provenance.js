// How a report was made.

function provenanceView({ made_ms, setup, sections }) {
  const section = ([title, items]) => card(title, items.length ? texts(items) : soft("None"));
  return {
    nodes: [
      el("h1", {}, "How this report was made"),
      soft(
        `Made ${dated(made_ms)} ${zoneName()}. Setup ${setup} stands for its version, model, options, settings and rules.`,
      ),
      Object.entries(sections).map(section),
    ],
  };
}
