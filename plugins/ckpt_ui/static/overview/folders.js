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
  ended: ["waiting", "Job has ended"],
  waiting: ["waiting", "To start again"],
  complete: ["done", "Complete"],
  failed: ["bad", "Failed"],
  stopped: ["still", "Stopped"],
  saving: ["active", "Saving"],
  quiet: ["still", "No new saves"],
};
const LAG_SECONDS = 900;
const SOON_SECONDS = 7 * 86400;

const stepOf = (save) => (save.step === undefined ? save.name : `Step ${count(save.step)}`);

function training({ training: found }) {
  if (!found) return lines();
  const [look, label] = TRAINING[found.state];
  const pace = found.state === "saving" && `every ${roughly(found.save_interval)}`;
  const job = found.job_id && `job ${found.job_id}`;
  const detail = found.state === "queued" && found.detail;
  return lines(state(look, found.link ? taskLink(found.link, label) : label), pace || detail || job);
}

function latest(row, now) {
  if (row.latest) return lines(stepOf(row.latest), ago(row.latest.saved, now));
  const resumed = row.training?.resumed_from;
  if (resumed !== undefined) return lines(`Step ${count(resumed)}`, "at the last resume");
  return lines(row.checkpoints === undefined ? null : "None yet");
}

function archived(row, now) {
  if (!row.archived) return row.has_archive ? lines("None yet") : lines(null, row.size !== undefined && "no archive");
  return lines(stepOf(row.archived), row.archived.name === row.latest?.name ? "the latest" : ago(row.archived.saved, now));
}

/** What only a collection knows may be older than the rest of its row. */
function withAge(text, row, now) {
  const lags = (row.unchanged ?? row.seen) - row.collected > LAG_SECONDS;
  return lags ? `as of ${ago(row.collected, now)}: ${text}` : text;
}

function best(row, now) {
  if (!row.best) return lines();
  const { value, metric, step, name } = row.best;
  const where = el("span", { class: "muted" }, ` at ${step === undefined ? name : count(step)}`);
  return lines([String(Number(value.toPrecision(4))), where], withAge(metric, row, now));
}

function blocked(row, now) {
  if (row.collected === undefined) return lines();
  if (!row.blocked) return lines(el("span", { class: "muted" }, "Nothing"), withAge("", row, now).replace(/: $/, ""));
  return lines(`${count(row.blocked.count)} · ${bytes(row.blocked.size)}`, withAge(row.blocked.reason, row, now));
}

function disk({ disk: found }, now) {
  if (!found) return lines();
  const free = `${bytes(found.free_bytes)} free`;
  if (!found.trend) return lines(free, `of ${bytes(found.total_bytes)}`);
  const { bytes_per_day: rate, full_at: full } = found.trend;
  if (!rate) return lines(free, "steady");
  const pace = `${rate > 0 ? "−" : "+"}${bytes(Math.abs(rate))} a day`;
  if (full === undefined) return lines(free, pace);
  const when = full > now ? ` · full in ${roughly(full - now)}` : " · full";
  return lines([free, el("span", { class: full - now < SOON_SECONDS ? "alarming" : "muted" }, when)], pace);
}

function freshness(row, now) {
  const note = row.is_gone ? "no longer found" : row.is_paused && "its DAG is paused";
  if (row.unchanged) return lines(ago(row.unchanged, now), note || "unchanged");
  return row.seen ? lines(ago(row.seen, now), note || "last seen") : lines("Not yet", note);
}

export const FOLDERS = {
  title: "Training folders",
  noun: "folder",
  words: (row) => [row.name, row.training && TRAINING[row.training.state][1], row.blocked && "blocked"],
  columns: [
    { title: "Folder", width: 17, cell: (row) => heading(row, row.name) },
    { title: "Training", width: 10.5, cell: training },
    { title: "Latest", width: 9, cell: latest },
    { title: "Safe in the archive", width: 10, cell: archived },
    { title: "Best", width: 11, cell: best },
    { title: "Blocked", width: 10, cell: blocked },
    {
      title: "Size",
      width: 8,
      cell: (row) => (row.size === undefined ? lines() : lines(bytes(row.size), plural(row.checkpoints, "save"))),
    },
    { title: "Disk", width: 15, cell: disk },
    { title: "As of", width: 9.5, cell: freshness },
  ],
};
