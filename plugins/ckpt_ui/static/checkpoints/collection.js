// The report of a garbage collection, updated with what the newest collection has seen and with what people have done.

import { EVALS } from "./states.js";

const STATE_OF = { keep: "kept", blocked: "blocked", delete: "doomed" };
// These reasons name a different file or prefix for each checkpoint, so they are grouped under a shorter text.
const CAUSES = [
  [/^not proven in S3: (.*)/s, "not proven in S3"],
  [/^not proven in the archive: (.*)/s, "not proven in the archive"],
  [/^(its upload to .* is not proven)$/s, "its upload is not proven"],
];

export const sizeOf = (items) => items.reduce((sum, { size }) => sum + size, 0);

export function figure(value) {
  if (value == null) return "";
  return Math.abs(value) >= 1000 && Math.abs(value) < 1e8 ? value.toFixed(0) : value.toPrecision(4);
}

function causesOf(rows) {
  const groups = new Map();
  for (const row of rows.filter(({ state }) => state === "blocked")) {
    for (const reason of row.reasons) {
      const [pattern, cause = reason] = CAUSES.find(([each]) => each.test(reason)) ?? [];
      if (!groups.has(cause)) groups.set(cause, { cause, example: pattern?.exec(reason)[1], rows: new Set() });
      groups.get(cause).rows.add(row);
    }
  }
  return [...groups.values()].sort((one, other) => other.rows.size - one.rows.size);
}

/** An older release called a kept copy proven by its records alone. Such a report has no `copy_state`. */
function copyOf({ copy_state: state, copy_detail: detail, upload, verdict }) {
  if (state) return { copy: state, copyDetail: detail };
  if (upload !== "proven" || verdict === "delete") return { copy: upload, copyDetail: "" };
  return { copy: "unchecked", copyDetail: "it was proven earlier, and was not looked at again" };
}

/** Each eval of a row, with its `state` and what the report says of it. One that can be retried has a `cause`. */
function evalsOf({ evals, eval_details: details }) {
  return Object.entries(evals).map(([name, state]) => {
    const detail = details[name] ?? {};
    const cause = detail.cause || (state === "failed" && !detail.held_by && "the report does not give the cause");
    return { ...detail, name, cause, state: detail.held_by ? "held" : state };
  });
}

/** The rows of the checkpoints that a collection left on disk, by name. */
function leftBy({ checkpoints, deleted }) {
  const gone = new Set(deleted);
  return new Map(checkpoints.filter(({ name }) => !gone.has(name)).map((row) => [row.name, row]));
}

export class Collection {
  #requests = new Map();
  #deleted;
  #latest;
  /** The newest collection of the folder, as the route `newer` gives it, unless that is this one. */
  newer = null;

  constructor(report) {
    this.report = report;
    this.#deleted = new Set(report.deleted);
    /** What to call the place of the copies, in a heading and in a sentence. */
    this.archive = report.archive_root?.startsWith("/")
      ? { title: "Archive", place: "the archive" }
      : { title: "S3", place: "S3" };
    /** The highest step first. `follow` adds what can change after the report. */
    this.rows = report.checkpoints
      .map((row) => ({ ...row, ...copyOf(row) }))
      .sort((one, other) => (other.step ?? -1) - (one.step ?? -1));
    this.byName = new Map(this.rows.map((row) => [row.name, row]));
    // The audit log is a text file, which anyone may have edited.
    this.events = report.history.filter(
      ({ event, name, at }) => typeof event === "string" && typeof name === "string" && Number.isFinite(at),
    );
    const metrics = [...new Set(this.rows.flatMap((row) => Object.keys(row.metrics)))];
    const losses = metrics.filter((name) => name.includes("loss"));
    /** The one to show first is the first. */
    this.metrics = [...new Set([report.metric?.metric, ...losses, ...metrics])].filter(Boolean);
  }

  having(value, key = "state") {
    return this.rows.filter((row) => row[key] === value);
  }

  valueOf(row, metric) {
    return (metric === this.report.metric?.metric ? row.metric : null) ?? row.metrics[metric] ?? null;
  }

  /** Apply the requests, oldest first. A request from a DAG's own form may give a step in place of a name. */
  follow(requests, newer) {
    this.newer = newer;
    this.#latest = leftBy(newer?.report ?? this.report);
    this.#requests.clear();
    for (const request of requests) {
      const bearsStep = ({ step }) => String(step) === request.checkpoint;
      const named = this.byName.get(request.checkpoint) ?? this.rows.find(bearsStep) ?? this.events.findLast(bearsStep);
      const name = named?.name ?? request.checkpoint;
      this.#requests.set(name, [...this.requestsFor(name), request]);
    }
    for (const row of this.rows) {
      const runs = this.#evals(row);
      const worstEval = Object.keys(EVALS).findLast((state) => runs.some((each) => each.state === state));
      Object.assign(row, { state: this.#state(row), isPinned: this.isPinned(row.name), evalRuns: runs, worstEval });
    }
    this.causes = causesOf(this.rows);
  }

  requestsFor(name) {
    return this.#requests.get(name) ?? [];
  }

  /** The actions that have been done since the newest collection began. */
  #done(name) {
    const isLater = ({ ended }) => !this.newer || new Date(ended) >= new Date(this.newer.began);
    return this.requestsFor(name).flatMap((each) => (each.state === "done" && isLater(each) ? each.action : []));
  }

  #state({ name, verdict, slimmed }) {
    if (!this.isOnDisk(name)) return this.#deleted.has(name) ? "deleted" : "gone";
    if (this.#deleted.has(name) || (slimmed && !this.isSlimmed(name))) return "restored";
    return verdict === "keep" && this.isSlimmed(name) ? "slimmed" : STATE_OF[verdict];
  }

  #evals(row) {
    const [runs, done] = [evalsOf(this.#latest.get(row.name) ?? row), this.#done(row.name)];
    const isStuck = ({ cause, state }) => cause || state === "held";
    if (done.includes("retry")) return runs.map((each) => (isStuck(each) ? { name: each.name, state: "due" } : each));
    return done.includes("release") ? runs.filter(({ state }) => state !== "failed" && state !== "held") : runs;
  }

  isPinned(name) {
    const last = this.#done(name).findLast((action) => ["pin", "unpin", "restore"].includes(action));
    return last ? last !== "unpin" : Boolean(this.#latest.get(name)?.pinned);
  }

  isSlimmed(name) {
    return Boolean(this.#latest.get(name)?.slimmed) && !this.#done(name).includes("restore");
  }

  isOnDisk(name) {
    return this.#latest.has(name) || this.#done(name).includes("restore");
  }

  /** The checkpoints on disk that have an eval which a retry would run again. */
  toRetry() {
    return this.rows.filter(({ name, evalRuns }) => evalRuns.some(({ cause }) => cause) && this.isOnDisk(name));
  }

  /** Whether the reports show a copy to restore the checkpoint from, in the trash or the archive. */
  hasCopy(name) {
    const { trash, history } = this.newer?.report ?? this.report;
    const row = this.#latest.get(name) ?? this.byName.get(name);
    const deletion = history.findLast((each) => each.event === "delete" && each.name === name);
    const isTrashed = trash.some((each) => each.name === name && each.slimmed === this.isSlimmed(name));
    const wasCopied = !this.isSlimmed(name) && /in (S3|the archive)/.test(deletion?.reasons);
    return isTrashed || row?.upload === "proven" || wasCopied;
  }

  /** The reasons that the collection gave, after what has happened since. */
  reasonsOf({ name, state, pinned, isPinned, reasons }) {
    const note = (action) => {
      const asked = this.requestsFor(name).findLast((each) => each.action === action && each.state === "done");
      const logged = this.newer?.report.history.findLast((each) => each.event === action && each.name === name);
      const { by, note: text } = asked ?? logged ?? {};
      return (by ? ` by ${by}` : "") + (text ? `: ${text}` : "");
    };
    if (state === "gone") return ["the newest collection did not find it in the folder, or deleted it"];
    if (state === "restored") return [`restored${note("restore")}`];
    if (state === "deleted" || pinned === isPinned) return reasons;
    return [`${pinned ? "unpinned" : "pinned"} since this collection${note(pinned ? "unpin" : "pin")}`, ...reasons];
  }
}
