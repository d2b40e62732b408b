// The columns of a campaign or a sweep.

import { el } from "../shell/dom.js";
import { count, plural } from "../shell/format.js";
import { ago, heading, lines, roughly, state } from "./table.js";

const STATES = {
  preparing: ["waiting", "Preparing"],
  running: ["active", "Running"],
  queued: ["waiting", "Queued"],
  "no jobs": ["waiting", "No jobs now"],
  waiting: ["waiting", "To restart"],
  done: ["done", "Done"],
  incomplete: ["still", "Incomplete"],
  failed: ["bad", "Failed"],
  stopped: ["still", "Stopped"],
};

/** The folder of its outputs: the last part of the path before any that has a field such as {tile}. */
function nameOf({ path, link }) {
  const parts = path.replace(/\{.*/s, "").split("/").slice(0, -1);
  return parts.slice(-2).filter(Boolean).join("/") || link.dag_id;
}

function activity(row) {
  const found = row.progress ?? {};
  const parts = ["running", "queued", "cancelled"].map((key) => found[key] && `${count(found[key])} ${key}`);
  const rest = found.missing_elsewhere > 0 && `${plural(found.missing_elsewhere, "other")} missing`;
  return lines(state(...STATES[row.state]), parts.filter(Boolean).join(", ") || rest);
}

function progress({ progress: found }) {
  if (!found) return lines();
  const { done, running, failed, total, noun } = found;
  const shares = { good: done, busy: running, bad: failed, "idle-faint": total - done - running - failed };
  const bar = Object.entries(shares).map(
    ([colour, flex]) => flex > 0 && el("i", { style: { flex, background: `var(--${colour})` } }),
  );
  return lines(`${count(done)} of ${plural(total, noun)}`, el("div", { class: "progress" }, bar));
}

function failures({ progress: found }) {
  if (!found) return lines();
  const failed = el("span", { class: found.failed ? "alarming" : "muted" }, count(found.failed));
  return lines(failed, found.resubmits > 0 && `${count(found.resubmits)} resubmitted`);
}

function eta({ progress: found, seen }, now) {
  const left = found?.eta_seconds === undefined ? -1 : seen + found.eta_seconds - now;
  return lines(left >= 0 ? roughly(left) : null);
}

const hours = (value) => (value >= 10 ? count(Math.round(value)) : value < 0.01 ? "< 0.01" : value.toPrecision(2));

function cost({ progress: found }) {
  if (!found?.core_hours) return lines();
  const cores = `${hours(found.core_hours)} core-hours`;
  const soFar = !found.final && "of jobs that have ended";
  if (!found.gpu_hours) return lines(cores, soFar);
  return lines(`${hours(found.gpu_hours)} GPU-hours`, soFar ? `${cores}, so far` : cores);
}

export const CAMPAIGNS = {
  title: "Campaigns and sweeps",
  noun: "campaign",
  words: (row) => [STATES[row.state][1], row.link.task_id],
  columns: [
    { title: "Campaign or sweep", width: 17, cell: (row) => heading(row, nameOf(row)) },
    { title: "State", width: 15.5, cell: activity },
    { title: "Progress", width: 15.5, cell: progress },
    { title: "Failed", width: 10.5, cell: failures },
    { title: "Time left", width: 9, cell: eta },
    { title: "Cost", width: 13, cell: cost },
    { title: "DAG", width: 10, cell: ({ link }) => lines(link.dag_id, link.task_id) },
    {
      title: "As of",
      width: 9.5,
      cell: (row, now) => lines(ago(row.seen, now), row.is_paused && "DAG is paused"),
    },
  ],
};
