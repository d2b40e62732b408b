// The summary above the table: disk space, the legend, and the causes that block deletion.

import { el, facts } from "../shell/dom.js";
import { bytes, count, moment, plural, sentence } from "../shell/format.js";
import { inline } from "../shell/marks.js";
import { sizeOf } from "./collection.js";
import { EVALS, PIN, STATES, UPLOADS } from "./states.js";

const VERDICTS = ["kept", "blocked", "doomed", "deleted"];
const CHIPS = 5;
const CAUSES_SHOWN = 50;

export function summary({ report, rows }) {
  const present = rows.filter(({ state }) => state !== "deleted");
  const { free_bytes: free, total_bytes: total } = report.disk;
  const title = plural(present.length, "checkpoint");
  const about = [report.layout, !report.delete && "a plan only", moment(report.at)].filter(Boolean).join(" · ");
  return [
    el(
      "div",
      { id: "headline" },
      el("h1", { class: "one-line" }, title, " ", el("small", { class: "muted" }, about)),
      el("code", { class: "muted one-line", title: report.path }, report.path),
    ),
    facts(
      [
        ["Used", bytes(sizeOf(present))],
        ["In the trash", report.trash.length > 0 && bytes(sizeOf(report.trash))],
        report.delete ? ["Freed", bytes(report.bytes_freed)] : ["Would free", bytes(report.bytes_to_free)],
        ["After the undo window", report.bytes_to_trash > 0 && bytes(report.bytes_to_trash)],
        ["Left on the disk", total > 0 && `${bytes(free)} (${Math.floor((100 * free) / total)}%)`],
      ],
      "figures",
    ),
  ];
}

export function bar(collection) {
  const parts = VERDICTS.map((state) => [STATES[state], sizeOf(collection.having(state))]).filter(([, size]) => size);
  const text = ([look, size]) => `${look.label}: ${bytes(size)}`;
  const piece = (part) =>
    el("i", { title: text(part), style: { flexGrow: part[1], background: `var(--${part[0].colour})` } });
  return el("div", { role: "img", "aria-label": parts.map(text).join(", ") }, parts.map(piece));
}

/** The filters that the legend and the causes offer for the table, by key. */
export function filtersOf(collection) {
  const entry = (look, label, test) => [label, { look, test }];
  return new Map([
    ...VERDICTS.map((state) => entry(STATES[state], STATES[state].label, (row) => row.state === state)),
    entry(PIN, PIN.label, (row) => collection.isPinned(row.name)),
    entry(UPLOADS.proven, `In ${collection.archive.place}`, (row) => row.upload === "proven"),
    entry(UPLOADS["under way"], "Uploading", (row) => row.upload === "under way"),
    entry(UPLOADS.unproven, "Not proven", (row) => row.upload === "unproven"),
    entry(EVALS.done, "Evals done", (row) => row.worstEval === "done"),
    entry(EVALS.due, "Eval due", (row) => row.worstEval === "due"),
    entry(EVALS.failed, "Eval failed", (row) => row.worstEval === "failed"),
    ...collection.causes.map(({ cause, rows }) => entry(null, cause, (row) => rows.has(row))),
  ]);
}

/** `toggle` gives the attributes of a button that turns a filter on and off. */
export function legend({ rows }, filters, toggle) {
  return [...filters].map(([key, { look, test }]) => {
    const number = look ? rows.filter(test).length : 0;
    const parts = number > 0 && [inline(look), `${key} `, el("b", {}, count(number))];
    return parts && el("button", { class: "quiet marked", ...toggle(key) }, parts);
  });
}

export function blocks({ causes }, toggle) {
  const chip = ({ name, step }) => el("button", { "data-pick": name, "data-key": name, title: name }, step ?? name);
  const group = ({ cause, example, rows }) =>
    el(
      "div",
      { class: "entry" },
      el(
        "button",
        { class: "quiet cause", ...toggle(cause) },
        el("span", {}, /^[a-z]+ /.test(cause) ? sentence(cause) : cause),
        ` ${count(rows.size)}`,
      ),
      example && el("code", {}, example),
      el(
        "div",
        { class: "row chips" },
        [...rows].slice(0, CHIPS).map(chip),
        rows.size > CHIPS && el("span", { class: "muted" }, `+${count(rows.size - CHIPS)}`),
        el("span", { class: "muted push" }, bytes(sizeOf([...rows]))),
      ),
    );
  return [
    el("h2", {}, "What blocks deletion"),
    causes.length ? causes.slice(0, CAUSES_SHOWN).map(group) : el("p", { class: "muted" }, "Nothing is blocked."),
    causes.length > CAUSES_SHOWN && el("p", { class: "muted" }, `And ${count(causes.length - CAUSES_SHOWN)} more.`),
  ];
}
