import { ask, repeat } from "./api.js";
import { decisionText, decisionTone, history, tracks } from "./charts.js";
import { $, brief, clock, count, counted, dot, duration, empty, h, meter, note, show, size, table } from "./dom.js";
import { select, selected } from "./sweep.js";

let span = "10m";

const tile = (title, value, ...detail) => h("div", { class: "tile" }, title, h("b", {}, value), h("small", {}, detail));
const sum = (list, figure) => list.reduce((total, item) => total + (figure(item) ?? 0), 0);

function totals({ tasks, pools, sweeps, core_hours: hours = { spent: 0, reserved: 0 }, disk }) {
  const rate = sum(sweeps, (s) => s.tasks_per_s), pending = sum(pools, (p) => p.pending);
  const roughly = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 2 : 0 });
  return [
    tile(dot("queued", "Queued"), count(tasks.queued), tasks.blocked > 0 && `and ${count(tasks.blocked)} blocked`),
    tile(dot("running", "Running"), count(tasks.running), rate > 0 && (rate < 1 ? `${brief(60 * rate)} finish a minute` : `${brief(rate)} finish a second`)),
    tile(dot("done", "Done"), count(tasks.done), `${size(disk.used_bytes)} of ${size(disk.budget_bytes)} on disk`),
    tile(dot("failed", "Failed"), count(tasks.failed), tasks.cancelled > 0 && `and ${count(tasks.cancelled)} cancelled`),
    tile(dot("pilots", "Pilots"), count(sum(pools, (p) => p.running)), pending > 0 && `and ${count(pending)} pending`),
    tile("Core-hours", roughly(hours.spent), hours.limit
      ? [`of ${roughly(hours.limit)}; ${roughly(hours.reserved)} reserved`, meter({ running: hours.spent, queued: hours.reserved }, hours.limit)] : "no budget is set"),
  ];
}

function sweeps([list, all, current]) {
  if (!list.length) return empty("No sweeps yet. Try: ", h("code", {}, "scaler submit --array 1-100 -- sleep 5"));
  const total = (s) => sum(Object.values(s.tasks), (n) => n);
  const progress = (s) => meter({ done: s.tasks.done, failed: s.tasks.failed, cancelled: s.tasks.cancelled, running: s.tasks.running }, total(s));
  const time = (s) => (s.finished ? `took ${duration((new Date(s.finished) - new Date(s.submitted)) / 1000)}` : s.left_s && `${duration(s.left_s)} left`);
  return [
    table([
      ["Sweep", (s) => h("b", {}, s.name || s.id)], ["State", (s) => dot(s.state)], ["Progress", progress],
      ["Done", (s) => `${count(s.tasks.done)} / ${count(total(s))}`, "number"], ["Running", (s) => count(s.tasks.running), "number"],
      ["Failed", (s) => count(s.tasks.failed), "number"], ["Time", time], ["Command", (s) => h("code", {}, s.command)],
    ], list, (s) => s.id, (s) => { select(s.id); refresh(); }, current),
    all > list.length && h("p", { class: "quiet" }, `${counted(all - list.length, "more sweep")}: scaler status --all`),
  ];
}

const pools = (list) => list.map((p) => h("p", {}, h("b", {}, p.name), ` ${p.running} running, ${p.pending} pending, at most ${p.max_nodes}`, h("br", {}), h("span", { class: "quiet" }, p.reason)));

function decisions(list) {
  if (!list.length) return h("li", { class: "quiet" }, "No decision in this time.");
  return list.toReversed().map((d) => h("li", {}, h("time", {}, clock(d.t)), dot(decisionTone(d), decisionText(d)), h("div", { class: "quiet" }, d.reason)));
}

function draw({ status, where, notices, timeline, now, sweeps: all }) {
  const past = { samples: timeline.samples ?? [], decisions: timeline.decisions ?? [], tracks: timeline.tracks ?? [], pilots: timeline.pilots, now };
  if (!status.sweeps.some((s) => s.id === selected())) select(status.sweeps[0]?.id);
  $("content").hidden = false;
  show("server", [status.server.up, where], () => dot(status.server.up ? "done" : "queued", `Server: ${where}`));
  show("notices", notices ?? [], (list) => list.map((text) => note("failed", text)));
  show("totals", status, totals);
  show("history", past, history);
  show("tracks", past, tracks);
  show("pools", status.server.up ? status.pools : [], pools);
  show("decisions", past.decisions, decisions);
  show("sweeps", [status.sweeps, all, selected()], sweeps);
}

const refresh = repeat(1000, async (replaced) => {
  let trouble = "";
  try {
    const overview = await ask("overview", { span });
    if (!replaced()) draw(overview);
  } catch (error) {
    trouble = error.message;
    show("server", null, () => dot("failed", "Not connected"));
  }
  show("trouble", trouble, (text) => text && note("failed", text));
});

for (const button of $("spans").children) {
  button.onclick = () => {
    for (const other of $("spans").children) other.ariaPressed = other === button;
    span = button.dataset.span;
    refresh();
  };
}
