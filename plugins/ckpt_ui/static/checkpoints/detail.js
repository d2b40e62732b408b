// The panel with the details of the selected checkpoint.

import { el, facts } from "../shell/dom.js";
import { bytes, count, moment, sentence } from "../shell/format.js";
import { actionButton, pinAction, requestNotice } from "./actions.js";
import { figure } from "./collection.js";
import { aboutRetrying } from "./notices.js";
import { COPIES, EVALS, PIN, STATES, marked } from "./states.js";

function evalText({ name, state, held_by: heldBy, waits_for: awaited }) {
  if (state === "held") return `${name}: held by ${heldBy}, which it needs`;
  return `${name}: ${awaited?.length ? `waits for ${awaited.join(" and ")}` : EVALS[state].label.toLowerCase()}`;
}

/** The cause and the log of an eval that has failed, or whose metrics cannot be read. */
function failure({ name, state, cause, log, log_tail: tail }, button) {
  const title = el("b", {}, `Eval ${name} ${state === "failed" ? "failed" : "gave no metrics"}`);
  return el(
    "div",
    { class: "failed-eval" },
    el("div", { class: "row" }, el("p", {}, title, `: ${cause}`), button),
    tail && el("pre", { class: "log", tabindex: 0, "aria-label": `The end of the log of ${name}` }, tail),
    log && el("p", { class: "muted" }, "The whole log is ", el("code", {}, log)),
  );
}

function aboutCopy({ copy, copyDetail, complete }) {
  if (copy) return [marked(COPIES[copy]), copyDetail && el("span", { class: "muted" }, `: ${copyDetail}`)];
  return complete ? "None is on record." : "An incomplete checkpoint gets none.";
}

function aboutSlimming({ bytes_dropped: dropped }) {
  const what = dropped ? `${bytes(dropped)} of its files are` : "Some of its files are";
  return `${what} dropped. Training cannot resume from it until you restore it.`;
}

export function detail(view) {
  const { collection, overview, picked: row } = view;
  const { name, evalRuns } = row;
  const about = [row.step !== null && `step ${count(row.step)}`, bytes(row.size), `saved ${moment(row.saved)}`];
  const metrics = collection.metrics.flatMap((metric) => {
    const value = figure(collection.valueOf(row, metric));
    return value ? `${metric} ${value}` : [];
  });
  const evals = evalRuns.map((each) => marked(EVALS[each.state], evalText(each)));
  const [isSlimmed, mayRetry] = [collection.isSlimmed(name), collection.toRetry().includes(row)];
  const retry = mayRetry && actionButton(view, name, "retry");
  const request = collection.requestsFor(name).at(-1);
  return [
    el(
      "div",
      { class: "row" },
      el("h2", {}, name),
      marked(STATES[row.state]),
      row.isPinned && marked(PIN),
      el("span", { class: "muted" }, [...about, !row.complete && "incomplete"].filter(Boolean).join(" · ")),
      el("span", { class: "push" }),
      isSlimmed && actionButton(view, name, pinAction(collection, name)),
      actionButton(view, name),
      el("button", { class: "quiet", "aria-label": "Close", "data-pick": "", "data-key": "close" }, "✕"),
    ),
    request && requestNotice(request),
    evalRuns.filter(({ cause }) => cause).map((each, index) => failure(each, !index && retry)),
    mayRetry && aboutRetrying(overview),
    facts([
      ["Why", sentence(collection.reasonsOf(row).join("; "))],
      ["Copy", aboutCopy(row)],
      ["Slimmed", isSlimmed && aboutSlimming(row)],
      ["Evals", evals.length > 0 && el("div", { class: "row" }, evals)],
      ["Metrics", metrics.join(" · ")],
    ]),
  ];
}
