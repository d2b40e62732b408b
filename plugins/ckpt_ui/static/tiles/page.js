// The Tiles tab's main module: it loads the data, and keeps track of the user's selection.

import { data, idsOf, linkedTask, rememberTask } from "../shell/airflow.js";
import { byId, el, fill } from "../shell/dom.js";
import { poll } from "../shell/poll.js";
import { offerBackfill } from "./backfill.js";
import { Campaign } from "./campaign.js";
import { causes } from "./causes.js";
import { detail } from "./detail.js";
import { Items } from "./items.js";
import { TileMap } from "./map.js";
import { notices, whyNoMap } from "./notices.js";
import { cost, excludedNodes } from "./resources.js";
import { STATES } from "./states.js";
import { bar, legend, summary } from "./summary.js";
import { SweepView } from "./sweep.js";

const LIVE_SECONDS = 3;
const ENDED_SECONDS = 15; // a task that has ended can still be cleared
const LAST_LOOK_MS = 180_000; // a task that is stopped goes on to publish how its jobs ended
const SETTLE_MS = 120;

let wanted = linkedTask;
let overview;
let campaign = null;
let highlighted = null;
let tile = null;
let items = null;
let seenLiveAt = Date.now();
let attempts = null;
let lookup;

const map = new TileMap(choose, (each) => items.title(each));
const sweep = new SweepView(choose);
const refresh = poll(load, show, byId("trouble"));

async function load() {
  const answer = await data("tiles", wanted);
  const version = JSON.stringify([answer.task?.label, answer.map?.noun, answer.items_published]);
  if (version === items?.version) return [answer, items];
  const table = answer.items_published.some(Boolean) ? await data("tiles/items", idsOf(answer.task)) : {};
  return [answer, new Items(answer.map?.noun ?? "tile", table, version)];
}

function show([answer, found]) {
  const hasOtherItems = found !== items;
  [overview, items] = [answer, found];
  const { tasks, task } = overview;
  byId("task-choice").hidden = tasks.length < 2;
  fill(
    byId("tasks"),
    tasks.map(({ label }) => el("option", { selected: label === task.label }, label)),
  );
  const over = overview.map && (overview.map.final || task.finished);
  const isOtherMap = ["at", "final"].some((key) => overview.map?.[key] !== campaign?.map[key]);
  const isNews = hasOtherItems || isOtherMap || over !== campaign?.over;
  if (isNews) campaign = overview.map && new Campaign(overview.map, over);
  byId("campaign").hidden = !campaign;
  fill(byId("notices"), campaign ? notices(campaign, overview) : whyNoMap(overview));
  if (campaign) {
    offerBackfill(campaign, overview);
    if (tile !== null && campaign.indexOf(tile) < 0) tile = null;
    if (isNews) draw();
    if (isNews || attempts instanceof Error) lookUp();
  }
  if (task && !task.finished) seenLiveAt = Date.now();
  const mayChange = task && (!task.finished || (campaign?.counts.unfinished && Date.now() < seenLiveAt + LAST_LOOK_MS));
  return mayChange ? LIVE_SECONDS : ENDED_SECONDS;
}

function draw() {
  if (!campaign) return;
  const spans = spansOf(highlighted);
  if (!spans.length) highlighted = null;
  campaign.highlight(highlighted && spans);
  fill(byId("summary"), summary(campaign));
  fill(byId("bar"), bar(campaign));
  fill(byId("legend"), legend(campaign, toggle));
  fill(byId("causes"), causes(campaign, items, toggle, choose));
  fillPanel("nodes", excludedNodes(campaign));
  fillPanel("cost", cost(campaign));
  sweep.show(campaign, items);
  drawTile();
}

function fillPanel(id, content) {
  byId(id).hidden = !content;
  fill(byId(id), content);
}

function drawTile() {
  map.show(campaign, tile);
  sweep.select(tile);
  fillPanel("tile", tile !== null && detail(campaign, items, tile, attempts, close));
}

/** `key` is a state, a cause or "retried". */
function spansOf(key) {
  const cause = campaign.causes.find((each) => each.key === key);
  if (cause) return cause.all;
  return (key === "retried" ? campaign.retried : campaign.spans[key]) ?? [];
}

function toggle(key) {
  const onclick = () => {
    highlighted = highlighted === key ? null : key;
    draw();
  };
  return { "aria-pressed": String(highlighted === key), "data-key": key, onclick };
}

function choose(picked) {
  if (picked === tile) return;
  [tile, attempts] = [picked, null];
  drawTile();
  lookUp();
  if (tile === null) return;
  byId("tile").parentElement.scrollTop = 0;
  byId("spoken").textContent = `${items.title(tile)}, ${STATES[campaign.stateOf(tile)].label}`;
}

function close() {
  if (byId("tile").contains(document.activeElement)) (sweep.selectedButton ?? byId("map")).focus();
  choose(null);
}

/** Waits a moment, so that a held arrow key asks only for the tile that it stops at. */
function lookUp() {
  clearTimeout(lookup);
  lookup = null;
  if (tile === null) return;
  const turn = (lookup = setTimeout(async () => {
    const answer = await data(`tiles/${tile}`, idsOf(overview.task)).catch((error) => error);
    if (turn !== lookup || !campaign) return;
    attempts = answer;
    drawTile();
  }, SETTLE_MS));
}

byId("tasks").addEventListener("change", ({ target }) => {
  wanted = idsOf(overview.tasks[target.selectedIndex]);
  [tile, highlighted] = [null, null];
  rememberTask(wanted);
  refresh();
});
addEventListener("keydown", ({ key }) => key === "Escape" && campaign && !byId("dialog").open && close());
addEventListener("themechange", draw);
