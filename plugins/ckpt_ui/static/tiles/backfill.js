// The Backfill button and its dialog.

import { data, here, openTab, startRun } from "../shell/airflow.js";
import { byId, el, fill, notice } from "../shell/dom.js";
import { count, plural, sentence } from "../shell/format.js";
import { causeTitle, errorText } from "./causes.js";
import * as ranges from "./ranges.js";
import { STATES } from "./states.js";

const code = (text) => el("code", {}, text);
const dialog = byId("dialog");

/** The DAG's param that says which tiles to run. */
const chooser = (campaign) => (campaign.isSweep ? "item_numbers" : "tiles");

/** Show the button if there is anything to backfill. */
export function offerBackfill(campaign, overview) {
  const { failed, cancelled, unfinished, missing_elsewhere: missing } = campaign.counts;
  const { allowed, settable } = overview.backfill;
  const canAddMissing = campaign.over && missing && settable.includes(chooser(campaign));
  const which = (failed && "failed") || ((cancelled || unfinished) && "unfinished") || (canAddMissing && "missing");
  Object.assign(byId("backfill"), {
    hidden: !which,
    disabled: !allowed,
    title: allowed ? "" : "Your account may not start runs of this DAG.",
    onclick: () => open(campaign, overview),
  });
  fill(byId("backfill"), which && `Backfill ${which} ${campaign.map.noun}s`);
}

function choicesOf({ causes, counts, spans, map }) {
  const state = (name, checked) => ({ title: STATES[name].label, tiles: spans[name], checked });
  const groups = [
    ...causes.map((each) => ({ title: causeTitle(each), error: errorText(each), tiles: each.failed, checked: true })),
    state("cancelled", true),
    state("unfinished", !counts.failed || map.was_cancelled),
    state("missing_elsewhere", !counts.failed && !counts.cancelled && !counts.unfinished),
  ];
  return groups
    .filter(({ tiles }) => tiles.length)
    .map(({ title, error, tiles, checked }) => {
      const box = el("input", { type: "checkbox", checked });
      const size = el("span", { class: "muted" }, plural(ranges.size(tiles), map.noun));
      return { spans: tiles, box, row: el("label", {}, box, el("span", {}, title), size, error) };
    });
}

function resourceField(name, title, example, campaign, { settable, suggested }) {
  const had = campaign.causes.find((cause) => cause[name] && cause.failed.length)?.[name];
  const whole = had?.includes(" per ") ? " This is for a whole node, and replaces that." : "";
  const isSettable = settable.includes(name);
  const hint = isSettable
    ? `${had ? `${had} was too little. ` : ""}Write it like ${example}.${whole}`
    : ["To change it here, give the DAG a param ", code(name), " and pass it in ", code("options"), "."];
  const input = el("input", { type: "text", name, placeholder: "As before", autocomplete: "off" });
  input.disabled = !isSettable;
  const take = { type: "button", onclick: () => (input.value = suggested[name]) };
  return el(
    "div",
    { class: "resource" },
    el("label", { class: "field" }, title, input, el("small", {}, hint)),
    isSettable && suggested[name] && el("button", take, `Use the suggested ${suggested[name]}`),
  );
}

/** Warn only of a DAG whose paths may be others in a new run. */
function aboutDates({ run_variables: variables, is_scheduled: isScheduled, pulls_xcoms: pullsXcoms }) {
  if (!variables.length && !(isScheduled && pullsXcoms)) return null;
  const why = variables.length
    ? ["This DAG's templates use ", code(variables.join(", ")), ". "]
    : "This task takes arguments from other tasks. ";
  const effect = "The new run has its own id, no logical date and no asset events. ";
  return notice("warning", why, effect, "If paths depend on those, clear the task instead.");
}

function caveats(campaign, { backfill, is_paused: isPaused }) {
  const [param, { noun }] = [chooser(campaign), campaign.map];
  return [
    !backfill.settable.includes(param) &&
      notice(
        "info",
        "This DAG has no text param ",
        code(param),
        `, so the new run is for every ${noun} that has no output, whatever the cause. `,
        `To choose ${noun}s here, add that param and pass it as `,
        code(`${param}="{{ params.${param} }}"`),
        ".",
      ),
    aboutDates(backfill),
    !campaign.over && notice("info", `This run is still going. The two share one limit on running ${noun}s.`),
    isPaused && notice("warning", "The DAG is paused, so the new run will wait until you unpause it."),
  ];
}

function open(campaign, overview) {
  const { settable } = overview.backfill;
  const { noun } = campaign.map;
  const one = campaign.isSweep ? "an item" : "a tile";
  const choices = settable.includes(chooser(campaign)) ? choicesOf(campaign) : [];
  const chosen = () => ranges.union(choices.filter(({ box }) => box.checked).map(({ spans }) => spans));
  const start = el("button", { class: "primary", autofocus: true });
  const trouble = el("div", { class: "notices", role: "alert" });

  function recount() {
    const size = ranges.size(chosen());
    start.disabled = choices.length > 0 && size === 0;
    start.textContent = choices.length ? `Start a run for ${plural(size, noun)}` : "Start a run";
  }

  async function submit(event) {
    event.preventDefault();
    const wish = { ...Object.fromEntries(new FormData(event.target)), [chooser(campaign)]: ranges.format(chosen()) };
    const what = choices.length ? `${count(ranges.size(chosen()))} of the ${noun}s` : `the ${noun}s`;
    start.disabled = true;
    fill(trouble);
    try {
      const conf = await data("tiles/backfill", { noun }, wish);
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
          { id: "choices", "aria-label": `${sentence(noun)}s` },
          choices.map(({ row }) => row),
        ),
      el(
        "div",
        { class: "row" },
        resourceField("memory", `Memory of ${one}`, "16G", campaign, overview.backfill),
        resourceField("time", `Time limit of ${one}`, "2:00:00", campaign, overview.backfill),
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
