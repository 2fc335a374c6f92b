import { brief, clock, count, counted, dot, empty, h, svg } from "./dom.js";

// The history and the pilots' tracks share these margins, and so their time axis.
const LEFT = 52, RIGHT = 36;
const PENDING = -1, GONE = -2;

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const tip = (text) => svg("title", {}, text);
const legend = (...entries) => h("div", { class: "legend" }, entries);

// ceiling is a round top for an axis, whose half is a whole number too.
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= Math.max(most, 2));
}

function timeAxis(samples, now, width) {
  const from = Math.min(samples[0].t, now - 60);
  return { from, x: (t) => LEFT + (Math.max(0, t - from) / (now - from)) * (width - LEFT - RIGHT) };
}

export function decisionText(d) {
  const verbs = { request: "Requested", withdraw: "Withdrew", release: "Released" };
  return verbs[d.verb] ? `${verbs[d.verb]} ${counted(d.pilots, "pilot")} in ${d.pool}` : `Paused ${d.pool}`;
}

export const decisionTone = (d) => ({ request: "pilots", pause: "failed" })[d.verb] ?? "queued";

export function history({ samples, decisions, now }, width) {
  if (!samples.some((s) => s.queued + s.running + s.pilots + s.pending > 0)) return empty("No task has waited or run in this time.");
  const top = 18, bottom = 196, { from, x } = timeAxis(samples, now, width);
  const tasks = ceiling(Math.max(...samples.map((s) => s.queued + s.running)));
  const pilots = ceiling(Math.max(...samples.map((s) => s.pilots + s.pending)));
  const steps = (figure, most) => samples.map((s, i) => {
    const y = bottom - (figure(s) / most) * (bottom - top);
    return i ? `H${x(s.t)}V${y}` : `M${x(s.t)},${y}`;
  }).join("") + `H${x(now)}`;
  const area = (tone, figure) => svg("path", { class: `area ${tone}`, d: `${steps(figure, tasks)}V${bottom}H${x(samples[0].t)}Z` });
  const when = (t) => (now - from > 86400 ? new Date(1000 * t).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" }) : clock(t));
  const every = Math.ceil(samples.length / 120);
  return [
    svg("svg", { width, height: bottom + 22, role: "img", "aria-label": "Tasks and pilots over time" },
      [0, 0.5, 1].map((part) => {
        const y = bottom - part * (bottom - top);
        return [svg("path", { class: "grid", d: `M${LEFT},${y}H${width - RIGHT}` }), label(LEFT - 8, y + 4, "end", brief(part * tasks)), label(width - RIGHT + 8, y + 4, "start", brief(part * pilots))];
      }),
      [0, 1 / 3, 2 / 3, 1].map((part) => label(x(from + part * (now - from)), bottom + 16, "middle", when(from + part * (now - from)))),
      area("queued", (s) => s.queued + s.running), area("running", (s) => s.running),
      svg("path", { class: "line pending", d: steps((s) => s.pilots + s.pending, pilots) }),
      svg("path", { class: "line pilots", d: steps((s) => s.pilots, pilots) }),
      samples.map((s, i) => i % every === 0 && svg("rect", { class: "spot", x: x(s.t), y: top, width: x(samples[i + every]?.t ?? now) - x(s.t), height: bottom - top },
        tip(`${when(s.t)}\n${count(s.queued)} queued, ${count(s.running)} running\n${counted(s.pilots, "pilot")}, ${s.pending} pending\n${s.booked} of ${counted(s.cores, "core")} in use`))),
      decisions.map((d) => svg("path", { class: `solid ${decisionTone(d)}`, d: `M${x(d.t)},${d.verb === "request" ? "2l5,10h-10z" : "12l5,-10h-10z"}` },
        tip(`${when(d.t)} ${decisionText(d)}: ${d.reason}`)))),
    legend(dot("queued", "Queued tasks"), dot("running", "Running tasks"), dot("pilots", "Pilots, on the right axis; dashed with those pending"), h("span", {}, "▲▼ Decisions")),
  ];
}

export function tracks({ samples, tracks, pilots, now }, width) {
  if (!tracks.length || !samples.length) return null;
  const { x } = timeAxis(samples, now, width), pitch = tracks.length > 16 ? 7 : 16;
  const stretch = (track, y) => ([t, load], i) => load !== GONE && svg("rect", {
    class: `solid ${load === PENDING ? "pending" : load ? "running" : "cancelled"}`, opacity: load > 0 ? 0.2 + 0.2 * load : 0.45,
    x: x(t), y, width: x(track.steps[i + 1]?.[0] ?? now) - x(t), height: pitch * 0.75,
  }, tip(`${track.id} in ${track.pool}${track.node && ` on ${track.node}`}, from ${clock(t)}: ${load === PENDING ? "pending" : load ? `up to ${25 * load}% busy` : "idle"}`));
  return [
    h("h3", {}, tracks.length < pilots ? `${tracks.length} of ${counted(pilots, "pilot")}` : "Each pilot"),
    svg("svg", { width, height: pitch * tracks.length + 6, role: "img", "aria-label": "When each pilot was pending, busy and idle" },
      tracks.map((track, i) => [(pitch > 10 || i % 4 === 0) && label(LEFT - 8, pitch * i + 12, "end", track.id), track.steps.map(stretch(track, pitch * i + 2))])),
    legend(dot("pending", "Pending"), dot("running", "Busy; fainter when partly"), dot("cancelled", "Idle")),
  ];
}

export const histogram = (title, format, none) => ({ counts, edges, median, highest }, width) => {
  if (!counts.length) return [h("h3", {}, title), empty(none)];
  const bottom = 84, most = Math.max(...counts), pitch = Math.min(48, (width - 48) / counts.length), x = (i) => 24 + i * pitch;
  return [
    h("h3", {}, `${title}: median about ${format(median)}, highest ${format(highest[0].value)} (task ${highest[0].index})`),
    svg("svg", { width, height: bottom + 18, role: "img", "aria-label": `${title} histogram` },
      svg("path", { class: "grid", d: `M0,${bottom}H${width}` }),
      counts.map((n, i) => {
        const height = n && Math.max(2, (n / most) * (bottom - 4));
        return svg("rect", { class: "solid running", rx: 1, x: x(i), y: bottom - height, width: pitch * 0.88, height }, tip(`${count(n)} from ${format(edges[i])} to ${format(edges[i + 1])}`));
      }),
      edges.map((edge, i) => i % Math.ceil(70 / pitch) === 0 && label(x(i), bottom + 14, "middle", format(edge)))),
  ];
};
