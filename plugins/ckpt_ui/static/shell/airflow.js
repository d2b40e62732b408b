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

const own = new URLSearchParams(location.search);
const outer = window.frameElement ? parent : window;

/** The run that the tab is on. */
export const here = { dagId: own.get("dag_id") ?? "", runId: own.get("run_id") ?? "" };

/** What an operator link asked for, such as `task_id`. */
export const asked = new URLSearchParams(outer.location.search);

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

/** Call one of the plugin's data routes about this run. With a `body`, it is a POST. Errors are fit to be shown. */
export function data(route, query = {}, body = null) {
  const url = new URL(`api/dags/${encodeURIComponent(here.dagId)}/${route}`, PLUGIN);
  url.search = new URLSearchParams({ run_id: here.runId, ...query });
  return request(url, body);
}

/** Start a run through Airflow's own API, which checks the permission and the params and writes its audit log. */
export async function startRun(dagId, conf, note) {
  const url = new URL(`api/v2/dags/${encodeURIComponent(dagId)}/dagRuns`, AIRFLOW);
  return { dagId, runId: (await request(url, { conf, note, logical_date: null })).dag_run_id };
}

const runPage = (run, rest) =>
  new URL(`dags/${encodeURIComponent(run.dagId)}/runs/${encodeURIComponent(run.runId)}/${rest}`, AIRFLOW);

function visit(url) {
  if (outer === window) return location.assign(url);
  // Airflow is a single page, whose router follows the history.
  outer.history.pushState(null, "", url);
  outer.dispatchEvent(new outer.PopStateEvent("popstate"));
}

/** Go to one of our tabs, such as "tiles", on another run. */
export function openTab(run, page, query = {}) {
  visit(runPage(run, `plugin/ckpt-${page}?${new URLSearchParams(query)}`));
}

/** A link to the log of a task of this run. */
export function logLink(task, text) {
  const mapped = task.map_index < 0 ? "" : `/mapped/${task.map_index}`;
  const url = runPage(here, `tasks/${encodeURIComponent(task.task_id)}${mapped}`);
  const onclick = (event) => {
    event.preventDefault();
    visit(url);
  };
  return el("a", { href: url, onclick }, text);
}
