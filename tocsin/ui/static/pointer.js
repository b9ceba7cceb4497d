// Reading the plots with a mouse, a finger or the arrow keys. Only a mouse zooms, so that a swipe scrolls the page.

const pointer = { frame: null, ms: null, dragMs: null };
const LEAST_DRAG_PX = 6;
const REACH_PX = 24;

function nearest(line, ms) {
  const { x } = pointer.frame;
  const after = line.time.findIndex((time) => time >= ms);
  const [at] = (after < 0 ? [line.time.length - 1] : [after - 1, after])
    .filter((one) => line.value[one] != null && Math.abs(x(line.time[one]) - x(ms)) <= REACH_PX)
    .sort((a, b) => Math.abs(line.time[a] - ms) - Math.abs(line.time[b] - ms));
  return at;
}

function reading(panel, ms) {
  const { now } = panel;
  const at = nearest(now, ms);
  const earlier = Object.entries(EARLIER).map(([layer, { word }]) => {
    const then = panel[layer] && nearest(panel[layer], ms);
    return then !== undefined && `${word} ${amount(panel[layer].value[then])}`;
  });
  const value = at === undefined ? "no sample" : against(now.value[at], now.lower?.[at], now.upper?.[at]);
  return [moment(now.time[at] ?? ms), value, ...earlier].filter(Boolean).join(" · ");
}

function showPointer() {
  const { frame, ms, dragMs } = pointer;
  const cursor = byId("cursor");
  if (!cursor) return;
  const isShown = ms !== null && ms >= frame.range[0] && ms <= frame.range[1];
  const [start, end] = [frame.x(ms), frame.x(dragMs ?? ms)].sort((a, b) => a - b);
  cursor.style.cssText = isShown ? `display: block; left: ${frame.left + start}px; width: ${end - start}px` : "";
  byId("plots")
    .querySelectorAll(".readout")
    .forEach((readout, index) => (readout.textContent = isShown ? reading(frame.panels[index], ms) : ""));
}

function timeUnder(event) {
  const { range, left, inner } = pointer.frame;
  const share = (event.clientX - byId("plots").getBoundingClientRect().left - left) / inner;
  return range[0] + Math.min(Math.max(share, 0), 1) * (range[1] - range[0]);
}

const isOnPlot = (event) => Boolean(event.target.closest?.("#plots svg"));

addEventListener("pointerdown", (event) => {
  if (!isOnPlot(event)) return;
  pointer.ms = timeUnder(event);
  if (event.pointerType === "mouse" && event.button === 0) pointer.dragMs = pointer.ms;
  showPointer();
});
addEventListener("pointermove", (event) => {
  if (event.pointerType !== "mouse" || !byId("plots")) return;
  const ms = event.target.closest?.("#plots") || pointer.dragMs !== null ? timeUnder(event) : null;
  if (ms !== pointer.ms) showPointer((pointer.ms = ms));
});
addEventListener("pointerup", () => {
  const { frame, ms, dragMs } = pointer;
  if (dragMs === null) return;
  pointer.dragMs = null;
  const span = [Math.floor(Math.min(ms, dragMs)), Math.ceil(Math.max(ms, dragMs))];
  if (Math.abs(frame.x(ms) - frame.x(dragMs)) >= LEAST_DRAG_PX) change({ span });
  showPointer();
});
addEventListener("dblclick", (event) => isOnPlot(event) && change({ span: null }));
addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || event.target.id !== "plots" || event.altKey) return;
  event.preventDefault();
  const { panels, moments, range } = pointer.frame;
  const times = panels[0].now.time.filter((ms) => ms >= range[0] && ms <= range[1]);
  const next = direction > 0 ? times.find((ms) => ms > pointer.ms) : times.findLast((ms) => ms < pointer.ms);
  pointer.ms = pointer.ms === null ? (moments[0] ?? times.at(-1) ?? null) : (next ?? pointer.ms);
  showPointer();
});
