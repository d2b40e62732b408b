// Failures, grouped by cause.

import { el, tailOf } from "../shell/dom.js";
import { count, sentence } from "../shell/format.js";
import * as ranges from "./ranges.js";

const CHIPS = 6;

/** How the tiles ended, with the memory or time that was too little. */
export function causeTitle({ cause, memory, time }) {
  const had = memory || time;
  return el("span", {}, sentence(cause), had && el("span", { class: "muted" }, ` at ${had}`));
}

/** What the tiles' logs say, or what was wrong with an output. A job that Slurm ended says nothing of why. */
export function errorText({ error, cause, last_line: lastLine }) {
  const text = error || (cause.includes("output") && lastLine);
  return text && el("code", { class: "error-text", title: text }, text);
}

export function causes(campaign, items, toggle, choose) {
  const failed = campaign.over ? "failed" : "has failed";
  const none = el("p", { class: "muted" }, `No ${campaign.map.noun} ${failed} in this run.`);
  const groups = campaign.causes.map((cause) => group(cause, campaign.over, items, toggle, choose));
  return [el("h2", {}, "Failures by cause"), groups.length ? groups : none];
}

function group(cause, over, items, toggle, choose) {
  const parts = [
    [cause.failed, "failed"],
    [cause.retrying, over ? "not finished" : "being retried"],
    [cause.recovered, "done on a retry"],
  ].filter(([spans]) => spans.length);
  const total = ranges.size(parts.flatMap(([spans]) => spans));
  const tiles = parts.flatMap(([spans]) => ranges.first(spans, CHIPS)).slice(0, CHIPS);
  const chip = (tile) => {
    const label = { "data-key": `tile ${tile}`, "aria-label": items.title(tile), title: items.title(tile) };
    return el("button", { ...label, onclick: () => choose(tile) }, tailOf(items.nameOf(tile) ?? tile));
  };
  const shares = parts.map(([spans, how]) => `${count(ranges.size(spans))} ${how}`);
  return el(
    "div",
    { class: "entry" },
    el("button", { class: "quiet cause", ...toggle(cause.key) }, causeTitle(cause), ` ${count(total)}`),
    total > ranges.size(cause.failed) && el("p", { class: "muted" }, shares.join(" · ")),
    errorText(cause),
    el(
      "div",
      { class: "row chips" },
      tiles.map(chip),
      total > CHIPS && el("span", { class: "muted" }, `+${count(total - CHIPS)}`),
    ),
  );
}
