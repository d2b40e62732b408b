// The messages that are shown above the map, or in its place.

import { logLink } from "../shell/airflow.js";
import { el, emptyState, notice } from "../shell/dom.js";
import { failureNotices } from "../shell/failure.js";
import { duration, plural } from "../shell/format.js";
import { OPEN } from "./states.js";

const MISSED_POLLS = 3;
const GRACE_SECONDS = 120;

export function whyNoMap({ task, is_paused: isPaused }) {
  if (!task) {
    const operators = [el("code", {}, "SlurmTileOperator"), " and ", el("code", {}, "SlurmSweepOperator")];
    const examples = ", such as those of the DAGs tiled_array and slurm_sweep.";
    return emptyState("This run has no tiles", "The tab shows tasks of ", operators, examples);
  }
  const [name, log] = [el("code", {}, task.label), logLink(task, "Its log")];
  if (task.state === "upstream_failed" || task.state === "skipped") {
    const why = task.state === "skipped" ? " was skipped." : " did not run, because a task before it failed.";
    return [emptyState("Nothing was run", "The task ", name, why), failureNotices(task)];
  }
  if (task.state === "failed" || task.state === "up_for_retry")
    return [emptyState("There is nothing to show", "The task ended before it published a map."), failureNotices(task)];
  if (task.finished)
    return emptyState("No map was published", "The task ", name, " ended without one. ", log, " says why.");
  if (task.state === "running" || task.state === "deferred") {
    return emptyState(
      "Looking at the cluster",
      "The map appears after the first answer. ",
      log,
      " says if there is none.",
    );
  }
  const when = isPaused ? " starts. The DAG is paused, so unpause it first." : " starts.";
  return emptyState("Waiting for the task", "The map appears when ", name, when);
}

function cancellation({ map, counts }, log) {
  const unseen = OPEN.filter((name) => name !== "waiting").reduce((sum, name) => sum + map.counts[name], 0);
  const rest = unseen > 0 && [
    ` The jobs of ${plural(unseen, map.noun)} had not ended when it last looked. `,
    "They may still be ending, or belong to another run or tool. ",
    log,
    " says more.",
  ];
  const what = counts.cancelled ? `, and cancelled ${plural(counts.cancelled, map.noun)}` : "";
  return notice("warning", `The task was stopped${what}.`, rest);
}

export function notices(campaign, { task, age }) {
  const { map, over, isSweep, isCut, length, counts } = campaign;
  const log = logLink(task, "The task's log");
  const whole = isSweep ? "sweep" : "campaign";
  const isStale = !over && age > MISSED_POLLS * map.poll_interval + GRACE_SECONDS;
  return [
    // Where the campaign came to its end, the causes say what the task's message does.
    over && !(map.final && counts.failed && !map.was_cancelled) && task.failure && failureNotices(task),
    map.was_cancelled && cancellation(campaign, log),
    map.halted && notice("error", `Stopped submitting: ${map.halted}.`),
    over &&
      !map.final &&
      notice("warning", `The task ended before the ${whole} did. This is the last that it saw. `, log, " says more."),
    map.final &&
      !map.was_cancelled &&
      counts.missing_elsewhere > 0 &&
      notice(
        "warning",
        `The ${whole} is not complete: it lacks ${plural(counts.missing_elsewhere, map.noun)} `,
        "that this run was not asked for. ",
        !isSweep && "Whatever waits for every tile, such as a merge, does not run. ",
        log,
        " says what to do.",
      ),
    isStale &&
      notice(
        "warning",
        `No news for ${duration(age)}. The cluster may be out of reach, or the task waiting for a worker. `,
        log,
        " may say.",
      ),
    !over && map.pending.length > 0 && notice(map.stuck ? "warning" : "info", `Pending: ${map.pending.join("; ")}.`),
    isCut &&
      notice(
        "info",
        "The states are too scattered to publish whole. ",
        `The map, the causes and a backfill cover the first ${plural(length, map.noun)}.`,
      ),
  ];
}
