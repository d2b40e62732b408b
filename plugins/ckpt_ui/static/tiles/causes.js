// Failures, grouped by cause.

import { el } from "../shell/dom.js";
import { count, sentence } from "../shell/format.js";
import * as ranges from "./ranges.js";

const CHIPS = 6;

export function causes(campaign, toggle, choose) {
  const none = el("p", { class: "muted" }, `No ${campaign.map.noun} ${campaign.over ? "failed" : "has failed"} in this run.`);
  const groups = campaign.causes.map((cause) => group(cause, campaign.over, toggle, choose));
  return [el("h2", {}, "Failures by cause"), groups.length ? groups : none];
}

function group(cause, over, toggle, choose) {
  const parts = [
    [cause.failed, "failed"],
    [cause.retrying, over ? "not finished" : "being retried"],
    [cause.recovered, "done on a retry"],
  ].filter(([spans]) => spans.length);
  const total = ranges.size(parts.flatMap(([spans]) => spans));
  const tiles = parts.flatMap(([spans]) => ranges.first(spans, CHIPS)).slice(0, CHIPS);
  const chip = (tile) =>
    el("button", { "data-key": `tile ${tile}`, "aria-label": `Tile ${tile}`, onclick: () => choose(tile) }, tile);
  const had = cause.memory || cause.time;
  const shares = parts.map(([spans, how]) => `${count(ranges.size(spans))} ${how}`);
  const title = el("span", {}, sentence(cause.cause), had && el("span", { class: "muted" }, ` at ${had}`));
  return el(
    "div",
    { class: "entry" },
    el("button", { class: "quiet cause", ...toggle(cause.cause) }, title, ` ${count(total)}`),
    total > ranges.size(cause.failed) && el("p", { class: "muted" }, shares.join(" · ")),
    cause.last_line && el("code", { class: "one-line", title: cause.last_line }, cause.last_line),
    el(
      "div",
      { class: "row chips" },
      tiles.map(chip),
      total > CHIPS && el("span", { class: "muted" }, `+${count(total - CHIPS)}`),
    ),
  );
}
