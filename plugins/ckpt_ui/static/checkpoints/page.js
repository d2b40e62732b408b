// The Checkpoints tab's main module: it loads the data, and keeps track of the user's selection.

import { data, here, idsOf, linkedTask, openTab, rememberTask } from "../shell/airflow.js";
import { byId, el, fill } from "../shell/dom.js";
import { count } from "../shell/format.js";
import { poll } from "../shell/poll.js";
import { actionFor, ask, requestNotices } from "./actions.js";
import { Chart } from "./chart.js";
import { Collection } from "./collection.js";
import { detail } from "./detail.js";
import { lastReports, notices, others, whyNoReport } from "./notices.js";
import { history, trash } from "./past.js";
import { bar, blocks, filtersOf, legend, places, summary } from "./summary.js";
import { Table } from "./table.js";

const LIVE_SECONDS = 2;
const ENDED_SECONDS = 15;
const ZOOMS = { "+": 2, "=": 2, "-": 0.5 };

let wanted = linkedTask;
let overview;
let view;
let collection = null;
let newer = null;
let elsewhere = [];
let isFirstReport = true;
let filter = null;
let picked = null;
let metric = null;

const chart = new Chart(pick);
const table = new Table(pick, act);
const refresh = poll(load, show, byId("trouble"));

const reportOf = ({ task, reported }) => reported && `${task.label} ${reported}`;

async function loadLastReports() {
  return (await data("checkpoints/last-reports")).filter(({ run_id: runId }) => runId !== here.runId);
}

async function load() {
  const answer = await data("checkpoints", wanted);
  const isSame = (key) => overview && key(answer) === key(overview);
  const lasts = isSame(({ task }) => task?.state) ? elsewhere : await loadLastReports();
  if (!answer.reported) return [answer, null, null, lasts];
  const ids = idsOf(answer.task);
  const found = collection && isSame(reportOf) ? collection : new Collection(await data("checkpoints/report", ids));
  const known = found === collection && newer;
  const query = { ...ids, path: found.report.path, ...(known && { known: known.task.time }) };
  const [later = null] = await data("checkpoints/newer", query);
  return [answer, found, later && !later.report ? known : later, lasts];
}

function show([answer, found, later, lasts]) {
  const isNews = JSON.stringify(answer) !== JSON.stringify(overview) || later !== newer;
  if (found?.report.path !== collection?.report.path) metric = null;
  [overview, collection, newer, elsewhere] = [answer, found, later, lasts];
  if (isNews) draw();
  if (collection && isFirstReport) {
    isFirstReport = false;
    const asked = new URLSearchParams((frameElement ? parent : window).location.search).get("checkpoint");
    if (asked) pick(asked);
  }
  const isLive = overview.task?.finished === false || overview.requests.some(({ state }) => state === "pending");
  return isLive ? LIVE_SECONDS : ENDED_SECONDS;
}

const labelOf = (task) => task.map_label ?? task.label;

/** The folders that this DAG run has no task for, such as the idle ones. */
function leftOut() {
  const labels = new Set(overview.tasks.map(labelOf));
  return elsewhere.filter((each) => !labels.has(each.label) && each.map_index >= 0);
}

function drawChoice() {
  const { tasks, task } = overview;
  const rest = (collection || tasks.length > 1 ? leftOut() : []).map(({ label }) => el("option", {}, label));
  byId("task-choice").hidden = tasks.length + rest.length < 2;
  document.querySelector("header").hidden = byId("task-choice").hidden && !collection;
  fill(
    byId("tasks"),
    tasks.map((each) => el("option", {}, labelOf(each), each.state === "failed" && " (failed)")),
    rest.length > 0 && el("optgroup", { label: "In other DAG runs" }, rest),
  );
  byId("tasks").selectedIndex = tasks.findIndex(({ label }) => label === task.label);
}

function draw() {
  if (!overview) return;
  collection?.follow(overview.requests, newer);
  drawChoice();
  byId("collection").hidden = !collection;
  fill(byId("summary"), collection && summary(collection, overview));
  fill(byId("places"), collection && places(collection.report));
  fill(byId("notices"), collection ? notices(collection, overview) : whyNoReport(overview));
  fill(byId("last-reports"), !collection && overview.task?.finished && lastReports(elsewhere, overview.task));
  fill(byId("requests"), requestNotices(overview));
  if (!collection) return;
  if (!collection.metrics.includes(metric)) metric = collection.metrics[0] ?? null;
  fill(
    byId("metrics"),
    collection.metrics.map((name) => el("option", { value: name }, name)),
  );
  Object.assign(byId("metrics"), { hidden: collection.metrics.length < 2, value: metric });
  byId("survey").hidden = !collection.rows.length;
  fill(byId("bar"), bar(collection));
  fill(byId("others"), others(collection.report));
  drawLists();
}

function currentView(passes) {
  const sought = byId("find").value.trim().toLowerCase();
  const digits = sought.replaceAll(",", "");
  const isFound = ({ name, step }) => name.toLowerCase().includes(sought) || String(step) === digits;
  const listed = collection.rows.filter((row) => passes(row) && isFound(row));
  return { collection, overview, listed, isFound, metric, picked: collection.byName.get(picked) };
}

function drawLists() {
  const filters = filtersOf(collection);
  if (!filters.has(filter) || !collection.rows.some(filters.get(filter).test)) filter = null;
  view = currentView(filters.get(filter)?.test ?? (() => true));
  const [some, all] = [view.listed.length, collection.rows.length];
  fill(byId("legend"), legend(collection, filters, toggle));
  fill(byId("blocks"), blocks(collection, toggle));
  fill(byId("listed"), some < all && `${count(some)} of ${count(all)} listed`);
  fill(byId("history"), history(view));
  fill(byId("trash"), trash(view));
  chart.show(view);
  table.show(view);
  drawDetail();
}

function drawDetail() {
  byId("detail").hidden = !view.picked;
  fill(byId("detail"), view.picked && detail(view));
}

function toggle(key) {
  const onclick = () => {
    filter = filter === key ? null : key;
    drawLists();
  };
  return { "aria-pressed": String(filter === key), "data-key": key, onclick };
}

function pick(name) {
  const keepsFocus = ["table", "detail"].some((id) => byId(id).contains(document.activeElement));
  picked = name;
  view = { ...view, picked: collection.byName.get(name) };
  chart.pick(view.picked);
  table.pick(view.picked);
  drawDetail();
  if (!keepsFocus) return;
  byId("table").focus({ preventScroll: true });
  table.uncover(byId("detail"));
}

function act(name, action = actionFor(collection, name)) {
  ask(view, name, action, refresh);
}

// Rows are created and removed as the table changes, so one listener here handles all their clicks.
document.body.addEventListener("click", ({ target }) => {
  const { act: acted, action, pick: name } = target.closest("[data-act], [data-pick]")?.dataset ?? {};
  if (acted) act(acted, action);
  else if (name !== undefined) pick(name);
});
byId("tasks").addEventListener("change", ({ target }) => {
  const other = leftOut()[target.selectedIndex - overview.tasks.length];
  if (other) return openTab({ dagId: other.dag_id, runId: other.run_id }, "checkpoints", idsOf(other));
  wanted = idsOf(overview.tasks[target.selectedIndex]);
  [picked, filter, byId("find").value] = [null, null, ""];
  byId("table").scrollTop = 0;
  rememberTask(wanted);
  refresh();
});
byId("metrics").addEventListener("change", ({ target }) => {
  metric = target.value;
  drawLists();
});
byId("find").addEventListener("input", drawLists);
byId("table").addEventListener("keydown", (event) => {
  if (ZOOMS[event.key] && !event.ctrlKey && !event.metaKey) chart.zoom(ZOOMS[event.key]);
});
// The button that opened the dialog has been replaced since, so the browser cannot return the focus to it.
byId("dialog").addEventListener("close", () => {
  if (document.activeElement === document.body) byId("table").focus({ preventScroll: true });
});
addEventListener("keydown", ({ key }) => key === "Escape" && collection && !byId("dialog").open && pick(null));
addEventListener("themechange", draw);
