// Pin, unpin, restore and retry: their buttons, their dialog, and the notices that give their outcome.

import { runLink, startRun } from "../shell/airflow.js";
import { byId, el, fill, notice } from "../shell/dom.js";
import { sentence } from "../shell/format.js";

const ENDED_SHOWN = 3;
const EFFECTS = {
  pin: "No collection deletes a pinned checkpoint. The pin holds once its run is done.",
  unpin: "The next collection may delete it, unless a rule keeps it.",
  restore: "It comes back from the trash, or else from its copy, and is pinned.",
  retry: "Its failed evals run again, then those that they hold. So does any eval that it has not had.",
};
const UNSLIMMING = "Its dropped files come back from the trash, or else from its copy. It is whole again, and pinned.";

const dialog = byId("dialog");

/** The DAG that carries out an action, and whether it can be started. */
function dagFor(action, overview) {
  const role = action === "retry" ? "lifecycle" : "admin";
  const isReady = Boolean(overview.target) && ["ready", "paused"].includes(overview[role]);
  return { dagId: overview[`${role}_dag_id`], isPaused: overview[role] === "paused", isReady };
}

export const pinAction = (collection, name) => (collection.isPinned(name) ? "unpin" : "pin");

/** The action of a checkpoint's row. */
export function actionFor(collection, name) {
  return !collection.isOnDisk(name) || collection.isSlimmed(name) ? "restore" : pinAction(collection, name);
}

/** A retry that waits does not keep a person from pinning, nor the other way round. */
function isPending(collection, name, action) {
  const isAlike = (each) => (each.action === "retry") === (action === "retry");
  return collection.requestsFor(name).some((each) => each.state === "pending" && isAlike(each));
}

/** page.js handles clicks on `data-act`. A pending button is not `disabled`, or it would lose the focus. */
export function actionButton({ collection, overview }, name, action = actionFor(collection, name), attributes = {}) {
  const waits = isPending(collection, name, action);
  const text = waits ? "Pending" : sentence(action);
  const state = { disabled: !dagFor(action, overview).isReady, "aria-disabled": waits && "true" };
  const data = { "data-act": name, "data-action": action, "data-key": `${action} ${name}` };
  return el("button", { class: "act", "aria-label": `${text} ${name}`, ...data, ...state, ...attributes }, text);
}

export function requestNotice({ dag_id: dagId, run_id: runId, action, checkpoint, note, by, state, failure }) {
  const [kind, outcome, link] = {
    pending: ["warning", "is pending", "Follow its run"],
    done: ["info", "is done", "See its run"],
    failed: ["error", "failed", failure ? "See its run" : "Its run says why"],
  }[state];
  const isQueued = action === "retry" && state === "done";
  const more = failure ?? (isQueued && "its evals are queued, and a later collection shows how they end");
  const what = [`${sentence(action)} of `, el("code", {}, checkpoint), " ", el("b", {}, outcome), more && `: ${more}`];
  const why = el("span", { class: "muted" }, by && `By ${by}${note ? ": " : "."}`, note && el("q", {}, note));
  return notice(kind, what, ". ", why, " ", runLink({ dagId, runId }, link));
}

/** A notice for each pending request, and for those that ended last. */
export function requestNotices({ requests }) {
  const lately = requests.filter(({ state }) => state !== "pending").slice(-ENDED_SHOWN);
  return requests.filter((each) => each.state === "pending" || lately.includes(each)).map(requestNotice);
}

/** Airflow checks a conf against the form as it last parsed it, and answers with a dump of the schema. */
function explain({ message }, dagId) {
  const [, param] = /Invalid input for param (\S+?):/.exec(message) ?? [];
  if (!param) return message;
  return (
    `The form of ${dagId} does not accept the value for ${param}, so nothing was started. If checkpoints.yaml has ` +
    "just changed, wait until Airflow has parsed the DAG again. Otherwise compare its file with that of ckpt init."
  );
}

function confFor(action, name, { run, match }, path, note) {
  const which = { match: match || null, checkpoint: name };
  if (action === "retry") return { ...which, runs: [run], retry_failed: true };
  return { ...which, run, action, note, expected_path: path }; // the config may name another folder by now
}

/** Ask the user to confirm, start a DAG run, and then call `started`. */
export function ask({ collection, overview }, name, action, started) {
  const { dagId, isPaused, isReady } = dagFor(action, overview);
  if (!isReady || isPending(collection, name, action)) return;
  const title = `${sentence(action)} ${action === "retry" ? "the evals of " : ""}${name}`;
  const note = action !== "retry" && el("input", { type: "text", autocomplete: "off", autofocus: true });
  const start = el("button", { class: "primary", autofocus: !note }, sentence(action));
  const problem = el("div", { class: "notices", role: "alert" });
  const isHopeless = action === "restore" && !collection.hasCopy(name);
  const effect = action === "restore" && collection.isSlimmed(name) ? UNSLIMMING : EFFECTS[action];

  async function onsubmit(event) {
    event.preventDefault();
    start.disabled = true;
    const conf = confFor(action, name, overview.target, collection.report.path, note.value?.trim() || null);
    try {
      await startRun(dagId, conf, title.slice(0, 1000));
      await started();
      dialog.close();
    } catch (error) {
      fill(problem, notice("error", explain(error, dagId)));
      start.disabled = false;
    }
  }

  const cancel = el("button", { type: "button", class: "quiet push", onclick: () => dialog.close() }, "Cancel");
  const hint = el("small", {}, "Why, for those who come after you. Optional.");
  dialog.replaceChildren(
    el(
      "form",
      { class: "stack", onsubmit },
      el("h2", { id: "dialog-title" }, title),
      el("p", { class: "muted" }, `Starts a run of ${dagId}. ${effect}`),
      note && el("label", { class: "field" }, "Note", note, hint),
      isHopeless && notice("warning", "It is not in the trash, and has no proven copy, so this may fail."),
      isPaused && notice("warning", `${dagId} is paused, so the run waits until you unpause it.`),
      problem,
      el("div", { class: "row" }, cancel, start),
    ),
  );
  dialog.showModal();
}
