// The report of a garbage collection, updated with what the DAG checkpoint_admin has done since.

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

export class Collection {
  #requests = new Map();

  constructor(report) {
    const deleted = new Set(report.deleted);
    this.report = report;
    /** What to call the place of the copies, in a heading and in a sentence. */
    this.archive = report.archive_root?.startsWith("/")
      ? { title: "Archive", place: "the archive" }
      : { title: "S3", place: "S3" };
    /** The highest step first. */
    this.rows = report.checkpoints
      .map((row) => ({
        ...row,
        state: deleted.has(row.name) ? "deleted" : STATE_OF[row.verdict],
        worstEval: Object.keys(EVALS).findLast((state) => Object.values(row.evals).includes(state)),
      }))
      .sort((one, other) => (other.step ?? -1) - (one.step ?? -1));
    this.byName = new Map(this.rows.map((row) => [row.name, row]));
    this.causes = causesOf(this.rows);
    this.trashed = new Set(report.trash.filter(({ slimmed }) => !slimmed).map(({ name }) => name));
    // The audit log is a text file, which anyone may have edited.
    this.events = report.history.filter(
      ({ event, name, at }) => typeof event === "string" && typeof name === "string" && Number.isFinite(at),
    );
    const metrics = this.rows.flatMap((row) => Object.keys(row.metrics));
    this.metrics = [...new Set([report.metric?.metric, ...metrics])].filter(Boolean);
  }

  having(state) {
    return this.rows.filter((row) => row.state === state);
  }

  valueOf(row, metric) {
    return (metric === this.report.metric?.metric ? row.metric : null) ?? row.metrics[metric] ?? null;
  }

  /** Apply the requests, oldest first. A request from the DAG's own form may give a step in place of a name. */
  follow(requests) {
    this.#requests.clear();
    for (const request of requests) {
      const bearsStep = ({ step }) => String(step) === request.checkpoint;
      const named = this.byName.get(request.checkpoint) ?? this.rows.find(bearsStep) ?? this.events.findLast(bearsStep);
      const name = named?.name ?? request.checkpoint;
      this.#requests.set(name, [...this.requestsFor(name), request]);
    }
  }

  requestsFor(name) {
    return this.#requests.get(name) ?? [];
  }

  #done(name) {
    const done = this.requestsFor(name).filter(({ state, action }) => state === "done" && action !== "release");
    return done.map(({ action }) => action);
  }

  isPinned(name) {
    const last = this.#done(name).at(-1);
    return last ? last !== "unpin" : Boolean(this.byName.get(name)?.pinned);
  }

  isSlimmed(name) {
    return Boolean(this.byName.get(name)?.slimmed) && !this.#done(name).includes("restore");
  }

  isOnDisk(name) {
    return (this.byName.get(name)?.state ?? "deleted") !== "deleted" || this.#done(name).includes("restore");
  }

  /** Whether the report shows a copy to restore the checkpoint from, in the trash or the archive. */
  hasCopy(name) {
    const deletion = this.events.findLast((each) => each.event === "delete" && each.name === name);
    const wasCopied = /in (S3|the archive)/.test(deletion?.reasons);
    return this.trashed.has(name) || this.byName.get(name)?.upload === "proven" || wasCopied;
  }
}
