// The address after # says what is shown: `incident`, or `series` with maybe its `alert` and the `incident` it is in.

const addressed = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const link = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
// Within a notebook's frame, a bare # would be taken as the notebook's own.
const absolute = (hash) => location.href.split("#")[0] + hash;

// Name what is already shown, with no step in the history.
function pin(place) {
  view.place = place;
  view.isPinned = true;
  history.replaceState(null, "", absolute(link(place)));
}

addEventListener("click", (event) => {
  const hash = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  location.assign(absolute(hash));
});
