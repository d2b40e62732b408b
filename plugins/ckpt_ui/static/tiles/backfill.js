// The Backfill button and its dialog.

import { data, here, openTab, startRun } from "../shell/airflow.js";
import { byId, el, fill, notice } from "../shell/dom.js";
import { count, plural, sentence } from "../shell/format.js";
import * as ranges from "./ranges.js";

const code = (text) => el("code", {}, text);
const dialog = byId("dialog");

/** Show the button if there is anything to backfill. */
export function offerBackfill(campaign, overview) {
  const { failed, unfinished } = campaign.counts;
  const { allowed } = overview.backfill;
  Object.assign(byId("backfill"), {
    hidden: !failed && !unfinished,
    disabled: !allowed,
    title: allowed ? "" : "Your account may not start runs of this DAG.",
    onclick: () => open(campaign, overview),
  });
  fill(byId("backfill"), `Backfill ${failed ? "failed" : "unfinished"} ${campaign.map.noun}s`);
}

function choicesOf(campaign) {
  const groups = [
    ...campaign.causes.map((cause) => ({ label: sentence(cause.cause), spans: cause.failed, checked: true })),
    { label: "Not finished", spans: campaign.spans.unfinished, checked: !campaign.counts.failed },
  ];
  return groups
    .filter(({ spans }) => spans.length)
    .map(({ label, spans, checked }) => {
      const box = el("input", { type: "checkbox", checked });
      const size = el("span", { class: "muted push" }, plural(ranges.size(spans), "tile"));
      return { spans, box, row: el("label", {}, box, label, size) };
    });
}

function resourceField(name, title, example, campaign, settable) {
  const had = campaign.causes.find((cause) => cause[name] && cause.failed.length)?.[name];
  const whole = had?.includes(" per ") ? " This is for a whole node, and replaces that." : "";
  const hint = settable.includes(name)
    ? `${had ? `${had} was too little. ` : ""}Write it like ${example}.${whole}`
    : ["To change it here, give the DAG a param ", code(name), " and pass it in ", code("options"), "."];
  const input = el("input", {
    type: "text",
    name,
    placeholder: "As before",
    autocomplete: "off",
    disabled: !settable.includes(name),
  });
  return el("label", { class: "field" }, title, input, el("small", {}, hint));
}

function caveats(campaign, { backfill, is_paused: isPaused }) {
  return [
    !campaign.isSweep &&
      !backfill.settable.includes("tiles") &&
      notice(
        "info",
        "This DAG has no text param ",
        code("tiles"),
        ", so the new run is for every tile that has no output. ",
        "To choose tiles here, add that param and pass it as ",
        code('tiles="{{ params.tiles }}"'),
        ".",
      ),
    backfill.is_scheduled &&
      notice(
        "warning",
        "The new run has its own id, no logical date and no asset events. If paths depend on those, clear the task instead.",
      ),
    !campaign.over && notice("info", "This run is still going. The two share one limit on running tiles."),
    isPaused && notice("warning", "The DAG is paused, so the new run will wait until you unpause it."),
  ];
}

function open(campaign, overview) {
  const { settable } = overview.backfill;
  const { noun } = campaign.map;
  const one = campaign.isSweep ? "an item" : "a tile";
  const choices = settable.includes("tiles") ? choicesOf(campaign) : [];
  const chosen = () => ranges.union(choices.filter(({ box }) => box.checked).map(({ spans }) => spans));
  const start = el("button", { class: "primary", autofocus: true });
  const trouble = el("div", { class: "notices", role: "alert" });

  function recount() {
    const size = ranges.size(chosen());
    start.disabled = choices.length > 0 && size === 0;
    start.textContent = choices.length ? `Start a run for ${plural(size, "tile")}` : "Start a run";
  }

  async function submit(event) {
    event.preventDefault();
    const wish = { ...Object.fromEntries(new FormData(event.target)), tiles: ranges.format(chosen()) };
    const what = choices.length ? `${count(ranges.size(chosen()))} of the tiles` : `the ${noun}s`;
    start.disabled = true;
    fill(trouble);
    try {
      const conf = await data("tiles/backfill", {}, wish);
      const run = await startRun(here.dagId, conf, `Backfills ${what} of ${here.runId}`);
      dialog.close();
      openTab(run, "tiles", { task_id: overview.task.task_id, map_index: overview.task.map_index });
    } catch (error) {
      fill(trouble, notice("error", error.message));
      recount();
    }
  }

  dialog.replaceChildren(
    el(
      "form",
      { class: "stack", onsubmit: submit, onchange: recount },
      el("h2", { id: "dialog-title" }, `Backfill ${noun}s`),
      el(
        "p",
        { class: "muted" },
        `Starts a new run with this run's other params. ${sentence(noun)}s that are done by then are skipped.`,
      ),
      choices.length > 0 &&
        el(
          "fieldset",
          { id: "choices", "aria-label": "Tiles" },
          choices.map(({ row }) => row),
        ),
      el(
        "div",
        { class: "row" },
        resourceField("memory", `Memory of ${one}`, "16G", campaign, settable),
        resourceField("time", `Time limit of ${one}`, "2:00:00", campaign, settable),
      ),
      caveats(campaign, overview),
      trouble,
      el(
        "div",
        { class: "row" },
        el("button", { type: "button", class: "quiet push", onclick: () => dialog.close() }, "Cancel"),
        start,
      ),
    ),
  );
  recount();
  dialog.showModal();
}
