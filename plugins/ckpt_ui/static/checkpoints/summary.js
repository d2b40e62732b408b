// The summary above the table: disk space, the legend, and the causes that block deletion.

import { el, facts } from "../shell/dom.js";
import { bytes, count, moment, plural, sentence } from "../shell/format.js";
import { inline } from "../shell/marks.js";
import { sizeOf } from "./collection.js";
import { COPIES, EVALS, PIN, STATES } from "./states.js";

const VERDICTS = ["kept", "slimmed", "restored", "blocked", "doomed", "deleted", "gone"];
const CHIPS = 5;
const CAUSES_SHOWN = 50;

/** The training run's name in checkpoints.yaml, or else that of its folder. */
function nameOf({ path }, { target }) {
  return target ? [target.run, target.match].filter(Boolean).join("/") : path.split("/").findLast(Boolean);
}

export function summary({ report }, overview) {
  const deleted = new Set(report.deleted);
  const present = report.checkpoints.filter(({ name }) => !deleted.has(name));
  const { free_bytes: free, total_bytes: total } = report.disk;
  const left = present.length;
  const number = deleted.size ? `${count(left)} left, ${count(deleted.size)} deleted` : plural(left, "checkpoint");
  const about = [number, !report.delete && "a plan only", moment(report.at)];
  const name = nameOf(report, overview);
  return [
    el(
      "div",
      { id: "headline" },
      el("h1", { class: "one-line", title: name }, name),
      el("p", { class: "muted" }, about.filter(Boolean).join(" · ")),
    ),
    facts(
      [
        ["Used", bytes(sizeOf(present))],
        ["In the trash", report.trash.length > 0 && bytes(sizeOf(report.trash))],
        report.delete ? ["Freed", bytes(report.bytes_freed)] : ["Would free", bytes(report.bytes_to_free)],
        ["After undo window", report.bytes_to_trash > 0 && bytes(report.bytes_to_trash)],
        ["Left on the disk", total > 0 && `${bytes(free)} (${Math.floor((100 * free) / total)}%)`],
      ],
      "figures",
    ),
  ];
}

/** The folder with its layout, and the archive with the steps that it is for. */
export function places({ path, layout, archive_root: root, archive_every: every }) {
  const place = (title, where, more) => [
    el("span", {}, title),
    el("code", { class: "one-line", title: where }, where),
    el("span", {}, more),
  ];
  return [
    place("Folder", path, layout && `(${layout} layout)`),
    root && place("Archive", root, every > 1 && `(every ${count(every)} steps)`),
  ];
}

export function bar(collection) {
  const parts = VERDICTS.map((state) => [STATES[state], sizeOf(collection.having(state))]).filter(([, size]) => size);
  const text = ([look, size]) => `${look.label}: ${bytes(size)}`;
  const piece = (part) =>
    el("i", { title: text(part), style: { flexGrow: part[1], background: `var(--${part[0].colour})` } });
  return el("div", { role: "img", "aria-label": parts.map(text).join(", ") }, parts.map(piece));
}

/** The causes that block a deletion now, and then the failed evals of the checkpoints that a rule still keeps. */
function groupsOf(collection) {
  const failed = collection.having("failed", "worstEval");
  const rows = new Set(failed.filter(({ name, state }) => state !== "blocked" && collection.isOnDisk(name)));
  const hint = "A rule keeps these for now. After that, they stay until you retry the eval or release them.";
  return [...collection.causes, ...(rows.size ? [{ cause: "A failed eval, later on", hint, rows }] : [])];
}

/** The filters that the legend and the causes offer for the table, by key. */
export function filtersOf(collection) {
  const entry = (look, label, test) => [label, { look, test }];
  const names = { proven: `In ${collection.archive.place}`, "not needed": "Needs no copy" };
  return new Map([
    ...VERDICTS.map((state) => entry(STATES[state], STATES[state].label, (row) => row.state === state)),
    entry(PIN, PIN.label, (row) => row.isPinned),
    ...Object.entries(COPIES).map(([key, look]) => entry(look, names[key] ?? look.label, (row) => row.copy === key)),
    entry(EVALS.done, "Evals done", (row) => row.worstEval === "done"),
    entry(EVALS.due, "Eval due", (row) => row.worstEval === "due"),
    entry(EVALS.failed, "Eval failed", (row) => row.worstEval === "failed"),
    ...groupsOf(collection).map(({ cause, rows }) => entry(null, cause, (row) => rows.has(row))),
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

export function blocks(collection, toggle) {
  const causes = groupsOf(collection);
  const chip = ({ name, step }) => el("button", { "data-pick": name, "data-key": name, title: name }, step ?? name);
  const group = ({ cause, example, hint, rows }) =>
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
      hint && el("p", { class: "muted" }, hint),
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
