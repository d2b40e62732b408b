// The messages that are shown above the checkpoints, or in their place.

import { dagLink, logLink, taskLink } from "../shell/airflow.js";
import { el, emptyState, notice } from "../shell/dom.js";
import { failureNotices } from "../shell/failure.js";
import { count, moment, plural, sentence } from "../shell/format.js";

const ERRORS_SHOWN = 5;
const WARNINGS_SHOWN = 2;
const OTHERS_SHOWN = 20;

const code = (text) => el("code", {}, text);
const when = (time) => moment(Date.parse(time) / 1000);
const reportLink = (task, text) => taskLink({ ...task, tab: "checkpoints" }, text);

function whyNone({ task, is_paused: isPaused }) {
  if (!task) {
    const what = ["The tab shows tasks of ", code("CheckpointRetentionOperator"), ", such as those of checkpoint_gc."];
    return emptyState("This run collects no checkpoints", what);
  }
  const [name, log] = [code(task.label), logLink(task, "Its log")];
  if (task.state === "skipped") {
    const hint = [
      ["In checkpoint_gc, that means that no folder has changed, or that ", code("checkpoints.yaml")],
      [" is missing or matches no folder. To look at them all again, trigger the DAG with ", code("full_look"), "."],
    ].flat();
    return emptyState("Nothing was collected", "The task ", name, " was skipped. ", hint);
  }
  if (task.state === "upstream_failed")
    return emptyState("Nothing was collected", "The task ", name, " did not run, because a task before it failed.");
  if (task.state === "failed") return emptyState("The collection failed", "It ended before it had a report.");
  if (task.finished)
    return emptyState("There is no report", "The task ", name, " ended without one. ", log, " says why.");
  if (task.state === "running" || task.state === "deferred")
    return emptyState("Looking at the checkpoints", "They appear when ", name, " ends. ", log, " says how far it is.");
  const hint = isPaused && " The DAG is paused, so unpause it first.";
  return emptyState("Waiting for the task", "The checkpoints appear when ", name, " has run.", hint);
}

export function whyNoReport(overview) {
  return [whyNone(overview), overview.task && failureNotices(overview.task)];
}

/** For a task with no report: a link to its folder's last one or, if it has no folder, to that of each. */
export function lastReports(all, { map_index: index, map_label: label }) {
  const reports = all.filter((each) => index < 0 || each.label === label);
  const entry = (each) => el("li", {}, reportLink(each, each.label), el("span", { class: "muted" }, when(each.time)));
  const title = index < 0 ? "The last report of each folder" : "Its last report";
  return reports.length > 0 && [el("h2", {}, title), el("ul", {}, reports.map(entry))];
}

/** Explain why buttons are disabled, or why their action will have to wait. */
function aboutActing(target, availability, dagId, { verbs, tools, ifPaused }) {
  const cannot = `You cannot ${verbs}`;
  if (!target) {
    const why = [code(dagId), " acts only on the runs in ", code("checkpoints.yaml"), ", and this task names none"];
    const instead = tools.map((tool, index) => [index ? " or " : "Use ", code(tool)]);
    return notice("info", cannot, " here: ", why, ". ", instead, ".");
  }
  if (availability === "forbidden")
    return notice("info", cannot, ": your account may not start and see runs of ", code(dagId), ".");
  if (availability === "missing") {
    const fix = [code("ckpt init"), " writes it into the DAGs folder. If it is there, look for an import error."];
    return notice("warning", cannot, ": this Airflow has no DAG ", code(dagId), ". ", fix);
  }
  const effect = ` is paused. ${ifPaused} until you unpause it.`;
  return availability === "paused" && notice("warning", dagLink(dagId), effect);
}

function aboutPinning({ target, admin, admin_dag_id: dagId }) {
  const tools = ["ckpt pin", "ckpt restore", "CheckpointAdminOperator"];
  const ifPaused = "A pin waits, and protects nothing,";
  return aboutActing(target, admin, dagId, { verbs: "pin or restore", tools, ifPaused });
}

export function aboutRetrying({ target, lifecycle, lifecycle_dag_id: dagId }) {
  const tools = ["ckpt eval --retry-failed", "CheckpointEvalOperator(retry_failed=True)"];
  return aboutActing(target, lifecycle, dagId, { verbs: "retry", tools, ifPaused: "A retry waits" });
}

function aboutNewer({ newer }) {
  if (!newer) return null;
  const what = [el("b", {}, "A newer report exists"), `, of ${when(newer.task.time)}. `];
  return notice("info", what, reportLink(newer.task, "Open the newest report"));
}

/** The failed eval of the highest step, and how many more there are. */
function aboutEvals(collection) {
  const [row, ...more] = collection.having("failed", "worstEval").filter(({ name }) => collection.isOnDisk(name));
  if (!row) return null;
  const { name, cause } = row.evalRuns.find(({ state }) => state === "failed");
  const others = more.length > 0 && `Evals have failed on ${plural(more.length, "more checkpoint")}. `;
  const show = el("button", { class: "link", "data-pick": row.name, "data-key": "failed eval" }, "Show its log");
  return notice("error", el("b", {}, `Eval ${name} failed`), " on ", code(row.name), `: ${cause}. `, others, show);
}

/** Only the first few are open, so that the table stays in view. The heading has the path, so they leave it out. */
function warningsOf({ warnings, notes, path }) {
  const own = new RegExp(`(?<= )${path.replace(/[^\w/]/g, "\\$&")}(?=[ ,:]|$)`, "g");
  const texts = new Set([warnings.copies, ...notes, ...Object.values(warnings)].filter(Boolean));
  const all = [...texts].map((text) => notice("warning", text.replace(own, "this folder")));
  const folded = all.length > WARNINGS_SHOWN ? all.splice(WARNINGS_SHOWN - 1) : [];
  const title = el("summary", {}, plural(folded.length, "more warning"));
  return [all, folded.length > 0 && el("details", {}, title, el("div", { class: "notices" }, folded))];
}

export function notices(collection, overview) {
  const { errors } = collection.report;
  const more = errors.length - ERRORS_SHOWN;
  return [
    aboutNewer(collection),
    errors.slice(0, ERRORS_SHOWN).map((text) => notice("error", sentence(text), " ", logLink(overview.task, "Log"))),
    more > 0 && notice("error", `And ${count(more)} more, in the XCom `, code("report"), "."),
    aboutEvals(collection),
    warningsOf(collection.report),
    aboutPinning(overview),
  ];
}

export function others({ unrecognised }) {
  const more = unrecognised.length - OTHERS_SHOWN;
  const names = code(unrecognised.slice(0, OTHERS_SHOWN).join(", "));
  return unrecognised.length > 0 && ["Not recognised, and left alone: ", names, more > 0 && ` and ${count(more)} more`];
}
