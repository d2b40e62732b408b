// The panel with the details of the selected checkpoint.

import { el, facts } from "../shell/dom.js";
import { bytes, count, moment } from "../shell/format.js";
import { actionButton, requestNotice } from "./actions.js";
import { figure } from "./collection.js";
import { EVALS, PIN, STATES, UPLOADS, marked } from "./states.js";
import { reasonsOf } from "./table.js";

export function detail({ collection, overview, picked: row }) {
  const { name } = row;
  const about = [row.step !== null && `step ${count(row.step)}`, bytes(row.size), `saved ${moment(row.saved)}`];
  const evals = Object.entries(row.evals).map(([each, state]) =>
    marked(EVALS[state], `${each}: ${EVALS[state].label.toLowerCase()}`),
  );
  const metrics = collection.metrics.flatMap((metric) => {
    const value = figure(collection.valueOf(row, metric));
    return value ? `${metric} ${value}` : [];
  });
  const request = collection.requestsFor(name).at(-1);
  return [
    el(
      "div",
      { class: "row" },
      el("h2", {}, name),
      marked(STATES[row.state]),
      collection.isPinned(name) && marked(PIN),
      el("span", { class: "muted" }, [...about, !row.complete && "incomplete"].filter(Boolean).join(" · ")),
      el("span", { class: "push" }),
      actionButton(collection, overview, name),
      el("button", { class: "quiet", "aria-label": "Close", "data-pick": "", "data-key": "close" }, "✕"),
    ),
    facts([
      ["Why", reasonsOf(collection, row).join("; ")],
      [
        collection.archive.title,
        row.upload ? marked(UPLOADS[row.upload]) : "No proof is on record, and this collection needed none.",
      ],
      [
        "Slimmed",
        collection.isSlimmed(name) && "Training cannot resume from it until checkpoint_admin restores it.",
      ],
      ["Evals", evals.length > 0 && el("div", { class: "row" }, evals)],
      ["Metrics", metrics.join(" · ")],
    ]),
    request && requestNotice(request, overview),
  ];
}
