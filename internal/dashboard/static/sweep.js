// The panel of the selected sweep, and the dialog of one of its tasks.
import { ask, repeat } from "./api.js";
import { histogram } from "./charts.js";
import { $, count, counted, dot, duration, empty, h, note, show, size, table } from "./dom.js";

const STATES = ["", "running", "failed", "done", "queued", "blocked", "cancelled"];

// view.starts has the index that each page so far began at, and view.task the one whose dialog is open.
let view = {};

export const selected = () => view.id;

export function select(id) {
  if (id === view.id) return;
  view = { id, state: "", starts: [null] };
  $("sweep").hidden = true;
  $("outcome").textContent = "";
  $("task").close();
  refresh();
}

function facts(r) {
  const fact = (title, value) => h("span", {}, `${title} `, h("b", {}, value));
  const needs = [counted(r.cpus, "core"), r.mem_bytes && size(r.mem_bytes), r.gpus && counted(r.gpus, "GPU")].filter(Boolean).join(", ");
  const hours = (n) => n.toLocaleString("en", { maximumSignificantDigits: 3 });
  return [
    h("code", {}, r.command),
    h("div", { class: "facts" }, fact("Each task", needs), fact("Wall time", duration(r.wall_s)), fact("Core-hours held", hours(r.held_core_h)),
      fact("used", `${hours(r.used_core_h)} (${Math.round((100 * r.used_core_h) / (r.held_core_h || 1))}%)`)),
    r.reason && note("paused", r.reason),
    r.advice.map((text) => note("running", text)),
  ];
}

function causes([list, failed]) {
  if (!list.length) return null;
  const examined = list.reduce((total, cause) => total + cause.tasks, 0);
  return [
    h("h3", {}, `Failures by cause${examined < failed ? `, in the first ${count(examined)} of ${count(failed)}` : ""}`),
    h("div", { class: "scroll" }, table([
      ["Tasks", (c) => dot("failed", count(c.tasks))], ["Reason", (c) => c.reason], ["Last line of stderr", (c) => h("code", {}, c.stderr)], ["First task", (c) => c.index, "number"],
    ], list.slice(0, 8), (c) => c.index, (c) => openTask(c.index))),
  ];
}

function tasks({ fields, tasks: list }) {
  if (!list) return empty(`No ${view.state} tasks.`);
  return table([
    ["Task", (t) => t.index], ["State", (t) => dot(t.state)], ...(fields ?? []).slice(0, 6).map((name) => [name, (t) => t.params[name]]),
    ["Attempts", (t) => t.attempts, "number"], ["Runtime", (t) => duration(t.runtime_s), "number"], ["Memory", (t) => size(t.peak_mem_bytes), "number"],
    ["Node", (t) => t.node], ["Reason", (t) => t.reason],
  ], list, (t) => t.index, (t) => openTask(t.index));
}

function drawStates(counts) {
  for (const button of $("states").children) {
    const state = button.dataset.state;
    button.textContent = state ? `${state} ${count(counts[state])}` : "all";
    button.ariaPressed = state === view.state;
    button.hidden = counts[state] === 0 && state !== view.state;
  }
}

const refresh = repeat(2000, async (replaced) => {
  if (!view.id) return;
  const mine = view, path = `sweeps/${view.id}`;
  try {
    const [report, page] = await Promise.all([ask(path), ask(`${path}/tasks`, { state: view.state, index: view.starts.at(-1) })]);
    if (replaced()) return;
    const counts = report.tasks;
    $("sweep").hidden = false;
    $("sweep-title").textContent = `Sweep ${report.name || report.id}`;
    $("retry").disabled = counts.failed + counts.cancelled === 0;
    $("cancel").disabled = counts.queued + counts.running + counts.blocked === 0;
    $("back").disabled = view.starts.length === 1;
    $("next").disabled = (view.next = page.next) === null;
    drawStates(counts);
    show("facts", report, facts);
    show("runtimes", report.runtime_s, histogram("Runtime", duration, "No task has succeeded yet."));
    show("peaks", report.peak_mem_bytes, histogram("Peak memory", size, "No task has used enough to measure."));
    show("tasks", page, tasks);
    show("causes", [mine.causes ?? [], counts.failed], causes);
    if (mine.failed !== counts.failed) { // grouping costs more than the rest
      [mine.causes, mine.failed] = [await ask(`${path}/causes`), counts.failed];
      if (mine === view) show("causes", [mine.causes ?? [], counts.failed], causes);
    }
  } catch (error) {
    if (replaced()) return;
    $("outcome").textContent = error.message;
    if (view.starts.length > 1) view.starts.pop();
  }
});

function openTask(index) {
  view.task = index;
  $("task-title").textContent = `Task ${index}`;
  for (const id of ["task-facts", "stdout", "stderr"]) $(id).textContent = "";
  $("task").showModal();
  refreshLog();
}

// follow keeps the end of a log in view, unless the reader has scrolled away from it.
function follow(pane, text) {
  if (pane.textContent === text) return;
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  pane.textContent = text;
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

const refreshLog = repeat(1000, async (replaced) => {
  if (!$("task").open) return;
  try {
    const { task, stdout, stderr, cut } = await ask(`sweeps/${view.id}/log`, { index: view.task });
    if (replaced()) return;
    const ran = task.attempts > 0 && `attempt ${task.attempts}${task.node && ` on ${task.node}, ${duration(task.runtime_s)}`}`;
    $("task-facts").replaceChildren(dot(task.state, [task.state, task.reason, ran, cut && `this is the end; for all of it: scaler logs ${view.id}:${task.index}`].filter(Boolean).join(" · ")));
    $("task-retry").disabled = !["failed", "cancelled"].includes(task.state);
    $("task-cancel").disabled = ["done", "failed", "cancelled"].includes(task.state);
    follow($("stdout"), stdout);
    follow($("stderr"), stderr);
  } catch (error) {
    $("task-facts").textContent = error.message;
  }
});

async function steer(order, index) {
  $("outcome").textContent = await ask(`sweeps/${view.id}/${order}`, { index }, "POST").then(
    (n) => (order === "cancel" ? `Cancelled ${counted(n, "task")}.` : `Queued ${counted(n, "task")} again.`), (error) => error.message);
  refresh();
  refreshLog();
}

function turn(change) {
  change();
  $("outcome").textContent = "";
  refresh();
}

$("states").append(...STATES.map((state) => h("button", { "data-state": state, onclick: () => turn(() => Object.assign(view, { state, starts: [null] })) })));
$("next").onclick = () => turn(() => view.starts.push(view.next));
$("back").onclick = () => turn(() => view.starts.length > 1 && view.starts.pop());
$("jump").onsubmit = (event) => {
  event.preventDefault();
  turn(() => view.starts.push(event.target.index.value.trim()));
};
$("retry").onclick = () => steer("retry");
$("cancel").onclick = () => confirm(`Cancel every unfinished task of ${$("sweep-title").textContent.replace("Sweep", "sweep")}?`) && steer("cancel");
$("task-retry").onclick = () => steer("retry", view.task);
$("task-cancel").onclick = () => steer("cancel", view.task);
