// Say which task failed and why, with a link to its log.

import { logLink } from "./airflow.js";
import { el } from "./dom.js";
import { count } from "./format.js";

const MOST_SHOWN = 3;

function failure(task) {
  const what = task.state === "failed" ? " failed. " : " failed, and Airflow will try it again. ";
  const log = task.failure ? logLink(task, "Open its log") : [logLink(task, "Its log"), " may say why."];
  return el(
    "div",
    { class: "notice error failure" },
    el("p", {}, "The task ", el("code", {}, task.label), what, log),
    task.failure && el("p", { class: "reason" }, task.failure),
  );
}

/** Notices for the task if it has failed, or for the tasks before it whose failure kept it from running. */
export function failureNotices(task) {
  const failed = ["failed", "up_for_retry"].includes(task.state) ? [task] : task.failed_upstream;
  const more = failed.length - MOST_SHOWN;
  return [
    failed.slice(0, MOST_SHOWN).map(failure),
    more > 0 && el("p", { class: "muted" }, `And ${count(more)} more before it.`),
  ];
}
