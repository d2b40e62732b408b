// Pin, unpin and restore: their buttons, their dialog, and the notices that give their outcome.

import { runLink, startRun } from "../shell/airflow.js";
import { byId, el, fill, notice } from "../shell/dom.js";
import { sentence } from "../shell/format.js";

const ENDED_SHOWN = 3;
const EFFECTS = {
  pin: "No collection deletes a pinned checkpoint. The pin holds once its run is done.",
  unpin: "The next collection may delete it, unless a rule keeps it.",
  restore: "It comes back from the trash, or else from its copy, and is pinned.",
};

const dialog = byId("dialog");

export const canAct = ({ target, admin }) => Boolean(target) && (admin === "ready" || admin === "paused");

/** The action that a checkpoint offers, or null while a request for it is pending. */
export function actionFor(collection, name) {
  if (collection.requestsFor(name).some(({ state }) => state === "pending")) return null;
  if (!collection.isOnDisk(name)) return "restore";
  return collection.isPinned(name) ? "unpin" : "pin";
}

/** page.js handles clicks on `data-act`. A pending button is not `disabled`, or it would lose the focus. */
export function actionButton(collection, overview, name, attributes = {}) {
  const action = actionFor(collection, name);
  const text = action ? sentence(action) : "Pending";
  const state = { disabled: !canAct(overview), "aria-disabled": !action && "true", "aria-label": `${text} ${name}` };
  return el("button", { class: "act", "data-act": name, "data-key": `act ${name}`, ...state, ...attributes }, text);
}

export function requestNotice({ run_id: runId, action, checkpoint, note, by, state }, overview) {
  const [kind, outcome, link] = {
    pending: ["warning", "is pending", "Follow its run"],
    done: ["info", "is done", "See its run"],
    failed: ["error", "failed", "Its run says why"],
  }[state];
  const what = [`${sentence(action)} of `, el("code", {}, checkpoint), " ", el("b", {}, outcome), ". "];
  const why = el("span", { class: "muted" }, by && `By ${by}${note ? ": " : ""}`, note && el("q", {}, note));
  return notice(kind, what, why, " ", runLink({ dagId: overview.admin_dag_id, runId }, link));
}

/** A notice for each pending request, and for those that ended last. */
export function requestNotices(overview) {
  const lately = overview.requests.filter(({ state }) => state !== "pending").slice(-ENDED_SHOWN);
  const shown = overview.requests.filter((each) => each.state === "pending" || lately.includes(each));
  return shown.map((each) => requestNotice(each, overview));
}

/** Ask the user for a note, start a DAG run of checkpoint_admin, and then call `started`. */
export function ask(collection, overview, name, started) {
  const action = actionFor(collection, name);
  if (!action || !canAct(overview)) return;
  const { target, admin_dag_id: dagId } = overview;
  const note = el("input", { type: "text", autocomplete: "off", autofocus: true });
  const start = el("button", { class: "primary" }, sentence(action));
  const problem = el("div", { class: "notices", role: "alert" });
  const isHopeless = action === "restore" && !collection.hasCopy(name);

  async function onsubmit(event) {
    event.preventDefault();
    start.disabled = true;
    const conf = { run: target.run, match: target.match || null, action, checkpoint: name };
    conf.expected_path = collection.report.path; // the config may name another folder by now
    try {
      await startRun(dagId, { ...conf, note: note.value.trim() || null }, `${sentence(action)} ${name}`.slice(0, 1000));
      await started();
      dialog.close();
    } catch (error) {
      fill(problem, notice("error", error.message));
      start.disabled = false;
    }
  }

  const cancel = el("button", { type: "button", class: "quiet push", onclick: () => dialog.close() }, "Cancel");
  dialog.replaceChildren(
    el(
      "form",
      { class: "stack", onsubmit },
      el("h2", { id: "dialog-title" }, `${sentence(action)} ${name}`),
      el("p", { class: "muted" }, `Starts a run of ${dagId}. ${EFFECTS[action]}`),
      el("label", { class: "field" }, "Note", note, el("small", {}, "Why, for those who come after you. Optional.")),
      isHopeless && notice("warning", "It is not in the trash, and no copy was proven when it went, so this may fail."),
      overview.admin === "paused" && notice("warning", `${dagId} is paused, so the run waits until you unpause it.`),
      problem,
      el("div", { class: "row" }, cancel, start),
    ),
  );
  dialog.showModal();
}
