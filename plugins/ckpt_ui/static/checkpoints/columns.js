// The table's columns: which of them a report needs, how wide each must be, and what its cells hold.

import { el } from "../shell/dom.js";
import { bytes, count } from "../shell/format.js";
import { inline } from "../shell/marks.js";
import { actionButton } from "./actions.js";
import { figure } from "./collection.js";
import { COPIES, EVALS, PIN, STATES, marked } from "./states.js";

// In pixels. The first three are as in checkpoints.css.
const [GAP, MARK, ACTION] = [12, 19, 70];
const [MOST_NAME, MOST_EVALS, MOST_METRIC, LEAST_REASON, ROOMY_REASON] = [240, 140, 130, 60, 150];
const MEASURED = 20;

const pen = el("canvas").getContext("2d");
const none = () => el("span", { class: "muted" }, "–");

/** The width of the widest text. Of many, only the longest few are measured. */
function widthOf(texts, { isCode = false } = {}) {
  const style = getComputedStyle(document.body);
  pen.font = isCode ? `11.5px ${style.getPropertyValue("--mono")}` : `${style.fontSize} ${style.fontFamily}`;
  const longest = [...new Set(texts)].sort((one, other) => other.length - one.length).slice(0, MEASURED);
  return Math.ceil(Math.max(0, ...longest.map((text) => pen.measureText(text.replace(/\d/g, "0")).width))) + 2;
}

function evalsColumn(rows) {
  const names = [...new Set(rows.flatMap(({ evalRuns }) => evalRuns.map(({ name }) => name)))];
  const named = names.reduce((sum, name) => sum + MARK + widthOf([name]) + 7, -7);
  const summary = ({ evalRuns, worstEval }) => {
    const worst = evalRuns.filter(({ state }) => state === worstEval);
    return `${worst.length > 1 ? worst.length : worst[0].name} ${worstEval}`;
  };
  const cell = (row) => {
    if (!row.worstEval) return none();
    if (named > MOST_EVALS) return marked(EVALS[row.worstEval], summary(row));
    return row.evalRuns.map(({ name, state }) => marked(EVALS[state], name));
  };
  const width = named > MOST_EVALS ? MARK + widthOf(rows.filter((row) => row.worstEval).map(summary)) : named;
  return names.length > 0 && { title: "Evals", width, most: MOST_EVALS, cell };
}

function reasonCell(collection, row) {
  const reasons = collection.reasonsOf(row).join("; ");
  const last = collection.requestsFor(row.name).at(-1);
  return el("span", { title: reasons }, last?.state === "failed" && el("b", {}, `${last.action} failed; `), reasons);
}

/** The columns for a table of this many pixels, each with its `title`, CSS `track`, least `width` and `cell`. */
export function columnsFor(view, room) {
  const { collection, metric } = view;
  const { rows } = collection;
  const figures = (title, text, more) => {
    return { title, width: widthOf(rows.map(text)), isNumber: true, cell: (row) => text(row) || none(), ...more };
  };
  const labels = (looks, key) => MARK + widthOf(rows.map((row) => looks[row[key]]?.label ?? ""));
  const step = figures("Step", (row) => (row.step === null ? "" : count(row.step)));
  const columns = [
    step,
    {
      title: "Name",
      width: widthOf([...collection.byName.keys()], { isCode: true }),
      most: MOST_NAME,
      cell: ({ name }) => el("code", { title: name }, name),
    },
    figures("Size", (row) => bytes(row.size)),
    rows.some(({ copy }) => copy) && {
      title: collection.archive.title,
      width: labels(COPIES, "copy"),
      cell: ({ copy, copyDetail }) => (copy ? el("span", { title: copyDetail }, marked(COPIES[copy])) : none()),
    },
    evalsColumn(rows),
    metric && figures(metric, (row) => figure(collection.valueOf(row, metric)), { most: MOST_METRIC }),
    {
      title: "Verdict",
      width: labels(STATES, "state") + (rows.some(({ isPinned }) => isPinned) ? MARK + 2 : 0),
      cell: (row) => [marked(STATES[row.state]), row.isPinned && el("span", { class: "marked" }, inline(PIN))],
    },
    { title: "Reason", width: LEAST_REASON, grows: true, cell: (row) => reasonCell(collection, row) },
    {
      title: "Action",
      width: ACTION,
      isSpoken: true,
      cell: ({ name }) => actionButton(view, name, undefined, { tabindex: -1 }),
    },
  ].filter(Boolean);
  for (const each of columns) {
    each.width = Math.min(each.most ?? Infinity, Math.max(each.width, widthOf([each.title])));
    each.track = each.grows ? `minmax(${each.width}px, 1fr)` : `${each.width}px`;
  }
  // The steps are left out first, since the names hold them too.
  return leastWidth(columns) + ROOMY_REASON > room ? columns.filter((each) => each !== step) : columns;
}

export const leastWidth = (columns) => columns.reduce((sum, { width }) => sum + width + GAP, 4);
