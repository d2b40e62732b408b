// The Checkpoints tab's main module: it loads the data, and keeps track of the user's selection.

import { data, idsOf, linkedTask, rememberTask } from "../shell/airflow.js";
import { byId, el, fill } from "../shell/dom.js";
import { count } from "../shell/format.js";
import { poll } from "../shell/poll.js";
import { ask, requestNotices } from "./actions.js";
import { Chart } from "./chart.js";
import { Collection } from "./collection.js";
import { detail } from "./detail.js";
import { notices, others, whyNoReport } from "./notices.js";
import { history, trash } from "./past.js";
import { bar, blocks, filtersOf, legend, summary } from "./summary.js";
import { Table } from "./table.js";

const LIVE_SECONDS = 2;
const ENDED_SECONDS = 15;
const ZOOMS = { "+": 2, "=": 2, "-": 0.5 };

let wanted = linkedTask;
let overview;
let view;
let collection = null;
let filter = null;
let picked = null;
let metric = null;

const chart = new Chart(pick);
const table = new Table(pick, act);
const refresh = poll(load, show, byId("trouble"));

const reportOf = ({ task, reported }) => reported && `${task.label} ${reported}`;

async function load() {
  const answer = await data("checkpoints", wanted);
  if (!answer.reported) return [answer, null];
  if (collection && reportOf(answer) === reportOf(overview)) return [answer, collection];
  return [answer, new Collection(await data("checkpoints/report", idsOf(answer.task)))];
}

function show([answer, found]) {
  const isNews = JSON.stringify(answer) !== JSON.stringify(overview);
  [overview, collection] = [answer, found];
  if (isNews) draw();
  const isLive = overview.task?.finished === false || overview.requests.some(({ state }) => state === "pending");
  return isLive ? LIVE_SECONDS : ENDED_SECONDS;
}

function draw() {
  if (!overview) return;
  const { tasks, task } = overview;
  const labelOf = (each) => (each.map_label ?? each.label) + (each.state === "failed" ? " (failed)" : "");
  document.querySelector("header").hidden = tasks.length < 2 && !collection;
  byId("task-choice").hidden = tasks.length < 2;
  byId("collection").hidden = !collection;
  fill(
    byId("tasks"),
    tasks.map((each) => el("option", {}, labelOf(each))),
  );
  byId("tasks").selectedIndex = tasks.findIndex(({ label }) => label === task.label);
  fill(byId("summary"), collection && summary(collection));
  fill(byId("notices"), collection ? notices(collection.report, overview) : whyNoReport(overview));
  fill(byId("requests"), requestNotices(overview));
  if (!collection) return;
  collection.follow(overview.requests);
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

function act(name) {
  ask(collection, overview, name, refresh);
}

// Rows are created and removed as the table changes, so one listener here handles all their clicks.
byId("collection").addEventListener("click", ({ target }) => {
  const { act: acted, pick: name } = target.closest("[data-act], [data-pick]")?.dataset ?? {};
  if (acted) act(acted);
  else if (name !== undefined) pick(name);
});
byId("tasks").addEventListener("change", ({ target }) => {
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
