// Draw a table whose rows have two lines, with each row's problems beneath it.

import { taskLink } from "../shell/airflow.js";
import { el, tailOf } from "../shell/dom.js";
import { duration, sentence } from "../shell/format.js";
import { inline } from "../shell/marks.js";

const OPENS = { checkpoints: "Open the checkpoints", tiles: "Open the tiles" };

/** Each has a sign of its own, so that no state is told by colour alone. */
const LOOKS = {
  active: { colour: "busy", sign: "M5.5 4l4 3-4 3z", ink: "#15181e" },
  waiting: { colour: "idle", sign: "M4 7h.01M7 7h.01M10 7h.01" },
  done: { colour: "good", sign: "M4 7.2l2.2 2.2L10 5" },
  bad: { colour: "bad", sign: "M4.5 4.5l5 5m0-5l-5 5" },
  still: { colour: "idle-faint", sign: "M4.5 7h5", ink: "var(--muted)" },
};

export const state = (look, ...text) =>
  el("span", { class: "marked" }, inline(LOOKS[look]), el("span", { class: "one-line" }, text));

/** To the minute, and in one unit from two days on, so that a refresh changes few rows. */
export function roughly(seconds) {
  const unit = seconds >= 2 * 86400 ? 86400 : seconds >= 3 * 3600 ? 3600 : 60;
  return seconds < 60 ? "under 1 min" : duration(Math.floor(seconds / unit) * unit);
}

export const ago = (time, now) => (now - time < 60 ? "just now" : `${roughly(now - time)} ago`);

/** The content of a cell. A line that is cut short shows in full on hover. */
export function lines(first, second) {
  const top = el("div", { class: "one-line" }, first ?? el("span", { class: "muted" }, "–"));
  const bottom = second instanceof Node ? second : second && el("small", { class: "one-line", title: second }, second);
  top.title = top.textContent;
  return [top, bottom];
}

/** The first cell of a row: its name, which opens it, over its path. */
export function heading(row, name) {
  const place = row.conn_id ? `${row.conn_id}:${row.path}` : row.path;
  const link = taskLink(row.link, name);
  link.dataset.key = `${place} ${row.link.dag_id} ${row.link.task_id}`;
  return lines(link, el("small", { class: "one-line", title: place }, tailOf(place)));
}

function problem({ level, text, link }) {
  const open = link && taskLink(link, link.checkpoint ? "Open the eval" : OPENS[link.tab] ?? "Open the log");
  open?.classList.add("push");
  return el("p", { class: `notice ${level}` }, el("span", {}, sentence(text)), open);
}

function open(event) {
  if (event.target.closest("a") || !getSelection().isCollapsed) return;
  event.currentTarget.querySelector("th a").click();
}

/** Each of the `columns` has a `title`, a `cell(row, now)`, and a `width` in percent. */
export function table(label, columns, rows, now) {
  const head = columns.map(({ title, width }) => el("th", { scope: "col", style: { width: `${width}%` } }, title));
  const body = (row) =>
    el(
      "tbody",
      { onclick: open },
      el(
        "tr",
        {},
        columns.map(({ cell }, index) => el(index ? "td" : "th", { scope: !index && "row" }, cell(row, now))),
      ),
      row.problems.length > 0 &&
        el("tr", { class: "problems" }, el("td", { colspan: columns.length }, row.problems.map(problem))),
    );
  const drawn = el("table", { "aria-label": label }, el("thead", {}, el("tr", {}, head)), rows.map(body));
  return el("div", { class: "sheet" }, drawn);
}
