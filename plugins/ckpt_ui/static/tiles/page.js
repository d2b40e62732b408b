// The Tiles tab's main module: it loads the data, and keeps track of the user's selection.

import { data, idsOf, linkedTask } from "../shell/airflow.js";
import { byId, el, fill } from "../shell/dom.js";
import { sentence } from "../shell/format.js";
import { poll } from "../shell/poll.js";
import { offerBackfill } from "./backfill.js";
import { Campaign } from "./campaign.js";
import { causes } from "./causes.js";
import { detail } from "./detail.js";
import { TileMap } from "./map.js";
import { notices, whyNoMap } from "./notices.js";
import { STATES } from "./states.js";
import { bar, legend, summary } from "./summary.js";

const LIVE_SECONDS = 3;
const ENDED_SECONDS = 15; // a task that has ended can still be cleared
const SETTLE_MS = 120;

let wanted = linkedTask;
let overview;
let campaign = null;
let highlighted = null;
let tile = null;
let name = null;
let attempts = null;
let lookup;

const map = new TileMap(choose);
const refresh = poll(() => data("tiles", wanted), show, byId("trouble"));

function show(answer) {
  overview = answer;
  const { tasks, task } = overview;
  byId("task-choice").hidden = tasks.length < 2;
  fill(
    byId("tasks"),
    tasks.map(({ label }) => el("option", { selected: label === task.label }, label)),
  );
  const over = overview.map && (overview.map.final || task.finished);
  const isNews = overview.map?.at !== campaign?.map.at || over !== campaign?.over;
  if (isNews) campaign = overview.map && new Campaign(overview.map, over);
  byId("campaign").hidden = !campaign;
  fill(byId("notices"), campaign ? notices(campaign, overview) : whyNoMap(overview));
  if (campaign) {
    offerBackfill(campaign, overview);
    if (tile !== null && campaign.indexOf(tile) < 0) tile = null;
    if (isNews) draw();
    if (isNews || attempts instanceof Error) lookUp();
  }
  return !task || task.finished ? ENDED_SECONDS : LIVE_SECONDS;
}

function draw() {
  if (!campaign) return;
  const spans = spansOf(highlighted);
  if (!spans.length) highlighted = null;
  campaign.highlight(highlighted && spans);
  fill(byId("summary"), summary(campaign));
  fill(byId("bar"), bar(campaign));
  fill(byId("legend"), legend(campaign, toggle));
  fill(byId("causes"), causes(campaign, toggle, choose));
  drawTile();
}

function drawTile() {
  map.show(campaign, tile);
  byId("tile").hidden = tile === null;
  if (tile !== null) fill(byId("tile"), detail(campaign, tile, name, attempts, close));
}

/** `key` is a state, a cause or "retried". */
function spansOf(key) {
  const cause = campaign.causes.find((each) => each.cause === key);
  if (cause) return [...cause.failed, ...cause.retrying, ...cause.recovered];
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
  [tile, name, attempts] = [picked, null, null];
  drawTile();
  lookUp();
  if (tile === null) return;
  byId("tile").parentElement.scrollTop = 0;
  byId("spoken").textContent = `${sentence(campaign.map.noun)} ${tile}, ${STATES[campaign.stateOf(tile)].label}`;
}

function close() {
  if (byId("tile").contains(document.activeElement)) byId("map").focus();
  choose(null);
}

/** Waits a moment, so that a held arrow key asks only for the tile that it stops at. */
function lookUp() {
  clearTimeout(lookup);
  lookup = null;
  if (tile === null) return;
  const turn = (lookup = setTimeout(async () => {
    const answers = await Promise.all([
      campaign?.isSweep ? data(`tiles/${tile}/name`, idsOf(overview.task)).catch(() => null) : null,
      data(`tiles/${tile}`, idsOf(overview.task)).catch((error) => error),
    ]);
    if (turn !== lookup || !campaign) return;
    [name, attempts] = answers;
    drawTile();
  }, SETTLE_MS));
}

byId("tasks").addEventListener("change", ({ target }) => {
  wanted = idsOf(overview.tasks[target.selectedIndex]);
  [tile, highlighted] = [null, null];
  refresh();
});
addEventListener("keydown", ({ key }) => key === "Escape" && campaign && !byId("dialog").open && close());
addEventListener("themechange", draw);
