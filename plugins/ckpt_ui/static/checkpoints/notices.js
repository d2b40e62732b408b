// The messages that are shown above the checkpoints, or in their place.

import { dagLink, logLink } from "../shell/airflow.js";
import { el, emptyState, notice } from "../shell/dom.js";
import { count, sentence } from "../shell/format.js";

const ERRORS_SHOWN = 5;
const OTHERS_SHOWN = 20;

const code = (text) => el("code", {}, text);

export function whyNoReport({ task, is_paused: isPaused }) {
  if (!task) {
    const what = ["The tab shows tasks of ", code("CheckpointRetentionOperator"), ", such as those of checkpoint_gc."];
    return emptyState("This run collects no checkpoints", what);
  }
  const [name, log] = [code(task.label), logLink(task, "Its log")];
  if (task.state === "skipped") {
    const hint = [
      ["In checkpoint_gc, that means that no folder has changed, or that ", code("checkpoints.yaml")],
      [" is missing or matches no folder. To see them all, trigger the DAG with ", code("full_look"), "."],
    ].flat();
    return emptyState("Nothing was collected", "The task ", name, " was skipped. ", hint);
  }
  if (task.state === "upstream_failed")
    return emptyState("Nothing was collected", "The task ", name, " did not run, because a task before it failed.");
  if (task.finished)
    return emptyState("There is no report", "The task ", name, " ended without one. ", log, " says why.");
  if (task.state === "running" || task.state === "deferred")
    return emptyState("Looking at the checkpoints", "They appear when ", name, " ends. ", log, " says how far it is.");
  const hint = isPaused && " The DAG is paused, so unpause it first.";
  return emptyState("Waiting for the task", "The checkpoints appear when ", name, " has run.", hint);
}

/** Explain why the pin and restore buttons are disabled, or why their action will have to wait. */
function aboutActing({ target, admin, admin_dag_id: dagId }) {
  if (!target) {
    const why = [code(dagId), " acts only on the runs in ", code("checkpoints.yaml"), ", and this task names none"];
    const instead = ["Use ", code("ckpt pin"), ", ", code("ckpt restore"), " or ", code("CheckpointAdminOperator")];
    return notice("info", "You cannot pin or restore here: ", why, ". ", instead, ".");
  }
  if (admin === "forbidden")
    return notice("info", "You cannot pin or restore: your account may not start and see runs of ", code(dagId), ".");
  if (admin === "missing") {
    const fix = [code("ckpt init"), " writes it into the DAGs folder. If it is there, look for an import error."];
    return notice("warning", "You cannot pin or restore: this Airflow has no DAG ", code(dagId), ". ", fix);
  }
  const effect = " is paused. A pin waits, and protects nothing, until you unpause it.";
  return admin === "paused" && notice("warning", dagLink(dagId), effect);
}

export function notices({ errors, warnings, notes }, overview) {
  const more = errors.length - ERRORS_SHOWN;
  return [
    errors.slice(0, ERRORS_SHOWN).map((text) => notice("error", sentence(text), " ", logLink(overview.task, "Log"))),
    more > 0 && notice("error", `And ${count(more)} more, in the XCom `, code("report"), "."),
    [...new Set([...notes, ...Object.values(warnings)])].map((text) => notice("warning", text)),
    aboutActing(overview),
  ];
}

export function others({ unrecognised }) {
  const more = unrecognised.length - OTHERS_SHOWN;
  const names = code(unrecognised.slice(0, OTHERS_SHOWN).join(", "));
  return unrecognised.length > 0 && ["Not recognised, and left alone: ", names, more > 0 && ` and ${count(more)} more`];
}
