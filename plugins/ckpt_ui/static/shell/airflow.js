// Talk to the plugin's routes and to Airflow, with the login that the browser already has.

import { el } from "./dom.js";

// This file is <base_url>/ckpt/static/shell/airflow.js.
const PLUGIN = new URL("../../", import.meta.url);
const AIRFLOW = new URL("../", PLUGIN);
const TIMEOUT_MS = 30_000;
const EXPLANATIONS = {
  401: "Your login has expired. Reload the page to log in again.",
  403: "Your account lacks the permission for this. Ask an admin of this Airflow for access to the DAG.",
};

// Not every Airflow encodes the run's id, so a plus sign here is never a space.
const own = new URLSearchParams(location.search.replaceAll("+", "%2B"));
const outer = window.frameElement ? parent : window;

/** The DAG run that the tab shows. */
export const here = { dagId: own.get("dag_id") ?? "", runId: own.get("run_id") ?? "" };

// To show another run, Airflow changes the `src` of our frame. That would add a step to the browser's history which
// moves the frame alone, so that Back would show one run under the header of another. We replace the page instead.
if (window.frameElement && here.runId) {
  const follow = () => frameElement.src !== location.href && location.replace(frameElement.src);
  const observer = new MutationObserver(follow);
  observer.observe(frameElement, { attributeFilter: ["src"] });
  addEventListener("pagehide", () => observer.disconnect());
  // After Back or Forward the browser restores the right page, and `src` catches up only later. Following the old
  // `src` would show the wrong run for a moment, and loading this page again would cancel the next Back or Forward.
  const isInAddress = () => decodeURIComponent(outer.location.pathname).includes(`/runs/${here.runId}/`);
  addEventListener("pageshow", () => isInAddress() || follow());
  window.navigation?.addEventListener("navigate", (event) => {
    if (event.navigationType === "replace" && event.destination.url === location.href) event.preventDefault();
  });
}

const asked = new URLSearchParams(outer.location.search);

export const idsOf = ({ task_id, map_index }) => ({ task_id, map_index });

/** The query parameters that name a task, if the tab was opened by that task's button. */
export const linkedTask = asked.has("task_id")
  ? { task_id: asked.get("task_id"), map_index: asked.get("map_index") ?? -1 }
  : {};

/** Put the chosen task in the URL, so that a reload shows the same task. */
export function rememberTask(task) {
  const url = new URL(outer.location);
  for (const [name, value] of Object.entries(idsOf(task))) url.searchParams.set(name, value);
  outer.history.replaceState(outer.history.state, "", url);
}

async function request(url, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...post }).catch(
    () => {
      throw new Error("Airflow's API server does not answer.");
    },
  );
  const answer = await response.json().catch(() => null);
  if (response.ok && answer !== null) return answer;
  const detail = typeof answer?.detail === "string" ? answer.detail : null;
  throw new Error(EXPLANATIONS[response.status] ?? detail ?? `Airflow's API server answered ${response.status}.`);
}

/** Call one of the plugin's data routes for this DAG run; a POST if there is a `body`. Errors are worded for users. */
export function data(route, query = {}, body = null) {
  const url = new URL(`api/dags/${encodeURIComponent(here.dagId)}/${route}`, PLUGIN);
  url.search = new URLSearchParams({ run_id: here.runId, ...query });
  return request(url, body);
}

/** Start a DAG run through Airflow's own API, which checks the permission and the params and writes its audit log. */
export async function startRun(dagId, conf, note) {
  const url = new URL(`api/v2/dags/${encodeURIComponent(dagId)}/dagRuns`, AIRFLOW);
  return { dagId, runId: (await request(url, { conf, note, logical_date: null })).dag_run_id };
}

const runPage = (run, rest) =>
  new URL(`dags/${encodeURIComponent(run.dagId)}/runs/${encodeURIComponent(run.runId)}/${rest}`, AIRFLOW);

function visit(url) {
  if (outer === window) return location.assign(url);
  // Airflow's UI is a single-page app, whose router reacts to changes of the browser's history.
  outer.history.pushState(null, "", url);
  outer.dispatchEvent(new outer.PopStateEvent("popstate"));
}

/** Go to one of our tabs, such as "tiles", on another DAG run. */
export function openTab(run, page, query = {}) {
  visit(runPage(run, `plugin/ckpt-${page}?${new URLSearchParams(query)}`));
}

function link(url, text) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    visit(url);
  };
  return el("a", { href: url, onclick }, text);
}

/** A link to the log of a task of this DAG run. */
export const logLink = (task, text) => taskLink({ ...idsOf(task), dag_id: here.dagId, run_id: here.runId }, text);

/** A link to a task of any DAG run: to its `tab`, such as "tiles", if it names one, and otherwise to its log. */
export function taskLink(task, text) {
  const run = { dagId: task.dag_id, runId: task.run_id };
  const mapped = task.map_index < 0 ? "" : `/mapped/${task.map_index}`;
  const query = new URLSearchParams({ ...idsOf(task), ...(task.checkpoint && { checkpoint: task.checkpoint }) });
  const tab = task.tab && `plugin/ckpt-${task.tab}?${query}`;
  return link(runPage(run, tab ?? `tasks/${encodeURIComponent(task.task_id)}${mapped}`), text);
}

export const overviewData = () => request(new URL("api/overview", PLUGIN));

export const runLink = (run, text) => link(runPage(run, ""), text);

export const dagLink = (dagId) => link(new URL(`dags/${encodeURIComponent(dagId)}`, AIRFLOW), dagId);
