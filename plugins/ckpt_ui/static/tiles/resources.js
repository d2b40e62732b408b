// What a run has cost, what its tiles needed, and the nodes that it excluded.

import { el, facts } from "../shell/dom.js";
import { bytes, count, duration, moment } from "../shell/format.js";

const NODES_SHOWN = 20;
const SAMPLE_SECONDS = 30; // how often Slurm measures a job's memory, by default

const hours = (number) =>
  number.toLocaleString("en-US", number >= 1 ? { maximumFractionDigits: 1 } : { maximumSignificantDigits: 2 });

export function excludedNodes({ map, over }) {
  const nodes = map.bad_nodes;
  const entry = ({ name, reason, until }) => {
    const when = over || until < map.at ? "" : ` Until ${moment(until)}.`;
    return el("li", {}, el("b", {}, name), `: ${reason}.`, el("span", { class: "muted" }, when));
  };
  return (
    nodes.length > 0 && [
      el("h2", {}, "Excluded nodes"),
      el("ul", {}, nodes.slice(0, NODES_SHOWN).map(entry)),
      nodes.length > NODES_SHOWN && el("p", { class: "muted" }, `And ${count(nodes.length - NODES_SHOWN)} more.`),
      el("p", { class: "muted" }, "Jobs avoid a bad node for a time, if they can run on others."),
    ]
  );
}

export function cost({ map, over }) {
  const spent = map.cost;
  if (!spent?.jobs) return null;
  const row = (title, all, failed) =>
    el("tr", {}, el("th", { scope: "row" }, title), el("td", {}, all), el("td", {}, failed));
  const basis = !map.sizing
    ? `Of the jobs that ${over ? "were seen to end" : "have ended"}, by their own records.`
    : spent.source !== "accounting" && "A lower bound, since Slurm's accounting lacks jobs.";
  return [
    el("h2", {}, over ? "Cost" : "Cost so far"),
    el(
      "table",
      {},
      el("tr", {}, ["", "In all", "Failed attempts"].map((title) => el("th", { scope: "col" }, title))),
      row("Core-hours", hours(spent.core_hours), hours(spent.failed_core_hours)),
      spent.gpu_hours > 0 && row("GPU-hours", hours(spent.gpu_hours), hours(spent.failed_gpu_hours)),
      row("Jobs", count(spent.jobs), count(spent.failed_jobs)),
    ),
    basis && el("p", { class: "muted" }, basis),
    map.sizing && suggestion(map.sizing, map.noun),
  ];
}

function suggestion({ seconds, peak_memory_bytes: memory, suggested }, noun) {
  const spread = (found, text) =>
    found &&
    `median ${text(found.median)}, at most ${text(found.max)}` +
      (found.requested ? `, of ${text(found.requested)} requested` : "");
  const options = Object.entries(suggested).map(([name, value]) => `--${name}=${value}`);
  const isUnsure = memory && seconds?.max < SAMPLE_SECONDS;
  return (
    options.length > 0 &&
    el(
      "div",
      { class: "entry" },
      el("h3", {}, `Suggested for each ${noun}`),
      el("code", {}, options.join(" ")),
      facts(
        [
          ["Time", spread(seconds, duration)],
          ["Memory", spread(memory, bytes)],
        ],
        "values",
      ),
      isUnsure && el("p", { class: "muted" }, "Slurm may miss the peak memory of so short a job."),
    )
  );
}
