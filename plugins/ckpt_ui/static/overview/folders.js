// The columns of a training run's folder.

import { taskLink } from "../shell/airflow.js";
import { el } from "../shell/dom.js";
import { bytes, count, plural } from "../shell/format.js";
import { ago, heading, lines, roughly, state } from "./table.js";

const TRAINING = {
  submitting: ["waiting", "Submitting"],
  queued: ["waiting", "Queued"],
  running: ["active", "Running"],
  stalled: ["bad", "Stalled"],
  ended: ["waiting", "Job ended"],
  waiting: ["waiting", "To restart"],
  complete: ["done", "Complete"],
  failed: ["bad", "Failed"],
  stopped: ["still", "Stopped"],
  saving: ["active", "Saving"],
  quiet: ["still", "Not saving"],
};
const LAG_SECONDS = 900;
const SOON_SECONDS = 7 * 86400;

const stepOf = (save) => (save.step === undefined ? save.name : count(save.step));

/** Several tasks give a row its cells, so a cell says when it is much older than the row. */
const ifOlder = (time, row, now) => (row.unchanged ?? row.seen) - time > LAG_SECONDS && `as of ${ago(time, now)}`;

function training({ training: found }) {
  if (!found) return lines();
  const [look, label] = TRAINING[found.state];
  const job = found.job_id && `job ${found.job_id}`;
  const detail = found.state === "queued" && found.detail;
  return lines(state(look, found.link ? taskLink(found.link, label) : label), detail || job);
}

function latest(row, now) {
  if (row.latest) return lines(stepOf(row.latest), ifOlder(row.looked, row, now) || ago(row.latest.saved, now));
  const resumed = row.training?.resumed_from;
  if (resumed !== undefined) return lines(count(resumed), "at last resume");
  return lines(row.checkpoints === undefined ? null : "None yet");
}

function archived(row, now) {
  if (!row.archived && row.has_archive) return lines("None yet");
  if (!row.archived) return lines(null, row.collected !== undefined && "no archive"); // an eval task cannot tell
  const isLatest = row.archived.name === row.latest?.name;
  return lines(stepOf(row.archived), isLatest ? "the latest" : ago(row.archived.saved, now));
}

function best(row, now) {
  if (!row.best) return lines();
  const { value, metric, step, name } = row.best;
  const where = el("span", { class: "muted" }, ` at ${step === undefined ? name : count(step)}`);
  return lines([String(Number(value.toPrecision(4))), where], ifOlder(row.collected, row, now) || metric);
}

function blocked(row, now) {
  if (row.collected === undefined) return lines();
  const age = ifOlder(row.collected, row, now);
  if (!row.blocked) return lines(el("span", { class: "muted" }, "Nothing"), age);
  return lines(`${plural(row.blocked.count, "save")}, ${bytes(row.blocked.size)}`, age || row.blocked.reason);
}

function disk({ disk: found }, now) {
  if (!found) return lines();
  const free = `${bytes(found.free_bytes)} free`;
  if (!found.trend) return lines(free, `of ${bytes(found.total_bytes)}`);
  const { bytes_per_day: rate, full_at: full } = found.trend;
  if (!rate) return lines(free, "steady");
  const pace = `${rate > 0 ? "−" : "+"}${bytes(Math.abs(rate))} a day`;
  if (full === undefined) return lines(free, pace);
  const when = full > now ? ` · full in ${roughly(full - now)}` : " · may be full";
  return lines([free, el("span", { class: full - now < SOON_SECONDS ? "alarming" : "muted" }, when)], pace);
}

function freshness(row, now) {
  const note = row.is_gone ? "not found now" : row.is_paused && "DAG is paused";
  if (row.unchanged) return lines(ago(row.unchanged, now), note || "unchanged");
  return row.seen ? lines(ago(row.seen, now), note || "last seen") : lines("Not yet", note);
}

export const FOLDERS = {
  title: "Training folders",
  noun: "folder",
  words: (row) => [row.name, row.training && TRAINING[row.training.state][1], row.blocked && "blocked"],
  columns: [
    { title: "Folder", width: 16, cell: (row) => heading(row, row.name) },
    { title: "Training", width: 9.5, cell: training },
    { title: "Latest step", width: 9, cell: latest },
    { title: "Safe in archive", width: 9, cell: archived },
    { title: "Best", width: 11, cell: best },
    { title: "Blocked", width: 12, cell: blocked },
    {
      title: "Size",
      width: 7.5,
      cell: (row) => (row.size === undefined ? lines() : lines(bytes(row.size), plural(row.checkpoints, "save"))),
    },
    { title: "Disk", width: 16.5, cell: disk },
    { title: "As of", width: 9.5, cell: freshness },
  ],
};
