// One tile and its attempts.

import { el, facts, notice } from "../shell/dom.js";
import { duration, moment, sentence } from "../shell/format.js";
import { OPEN, STATES, mark } from "./states.js";

const WITHOUT_ATTEMPTS = {
  done: "No job is on record for it. Its output was there already, or its job is among the oldest.",
  done_elsewhere: "No job is on record for it.",
  waiting: "It has not been submitted yet.",
  unfinished: "No attempt of it had ended when the task did.",
  cancelled: "Its job was cancelled, and no attempt of it is on record.",
  missing_elsewhere: "It has no output, and this run was not asked for it.",
};

/** `attempts` is a list, an Error, or null while it loads. */
export function detail(campaign, items, tile, attempts, close) {
  const [state, index, { side }] = [campaign.stateOf(tile), campaign.indexOf(tile), campaign];
  const place = side && `x ${index % side}, y ${Math.floor(index / side) % side}, z ${Math.floor(index / side ** 2)}`;
  const row = items.byTile.get(tile);
  return [
    el(
      "div",
      { class: "row" },
      el("h2", {}, items.title(tile)),
      el("span", { class: "marked" }, mark(state), STATES[state].label),
      place && el("span", { class: "muted" }, place),
      el("button", { class: "quiet push", "aria-label": "Close", "data-key": "close", onclick: close }, "✕"),
    ),
    row && values(items.fields, row),
    attempts instanceof Error ? notice("error", attempts.message) : attempts && history(campaign, tile, attempts),
  ];
}

function values(fields, { tile, values: texts }) {
  const pairs = fields.map((field, index) => [field, el("code", {}, texts[index])]);
  return facts([...pairs, ["Number", el("code", {}, tile)]], "values");
}

function history(campaign, tile, attempts) {
  const cause = !attempts.some((each) => each.state === "failed") && campaign.causeOf(tile);
  const remark = cause
    ? `It ${cause.cause}. Too many tiles have failed for each to be shown here; the ledger on the cluster has them all.`
    : !attempts.length && (WITHOUT_ATTEMPTS[campaign.stateOf(tile)] ?? "Its job is not known yet.");
  const entries = attempts.map((each, index) => entry(each, index + 1, campaign.over));
  return [entries.reverse(), remark && el("p", { class: "muted" }, remark)];
}

function entry(attempt, number, over) {
  const isOpen = OPEN.includes(attempt.state);
  const what = attempt.cause
    ? sentence(attempt.cause)
    : STATES[attempt.state].label + (isOpen && over ? " when last seen" : "");
  const remarks = [
    attempt.seconds !== null && `${isOpen ? "for" : "ran"} ${duration(attempt.seconds)}`,
    attempt.at && moment(attempt.at),
    attempt.earlier_run && "in an earlier run or try",
    !attempt.charged && attempt.cause !== "was cancelled" && "not counted against it",
  ];
  return el(
    "article",
    { class: "entry" },
    el("h3", {}, el("span", { class: "muted" }, `${number}. `), what),
    remarks.some(Boolean) && el("p", { class: "muted" }, sentence(remarks.filter(Boolean).join(" · "))),
    facts([
      ["Job", attempt.job && el("code", {}, attempt.job)],
      ["Node", attempt.node && el("code", {}, attempt.node)],
      ["Log", attempt.log && el("code", {}, attempt.log)],
    ]),
    tail(attempt),
  );
}

function tail({ tail: text, last_line: lastLine, state, job }) {
  const label = job ? `End of the log of job ${job}` : "What was found";
  if (text || lastLine) {
    return el(
      "pre",
      { class: "log", tabindex: 0, role: "group", "aria-label": label, "data-key": job },
      text || lastLine,
    );
  }
  const absent = {
    checking: "It has had its turn. The task is waiting for its job's end, its output or its record.",
    running: "Its log has not been read. Each poll reads only those of the first running tiles.",
    done: "Only the latest tiles keep the end of their log here.",
  };
  const remark = text === "" ? "The log is empty." : absent[state];
  return remark && el("p", { class: "muted" }, remark);
}
