// The overview: what needs a person, and then the other folders and campaigns. The server has put the rows in order.

import { dagLink, overviewData } from "../shell/airflow.js";
import { byId, el, emptyState, fill } from "../shell/dom.js";
import { count, plural } from "../shell/format.js";
import { poll } from "../shell/poll.js";
import { CAMPAIGNS } from "./campaigns.js";
import { FOLDERS } from "./folders.js";
import { table } from "./table.js";

const POLL_SECONDS = 15;
const FIRST_ROWS = 12;
const STORED_FILTER = "ckpt-overview-filter";

const filter = byId("filter");
const expanded = new Set();
let answer;

function matching(kind, rows) {
  const terms = filter.value.toLowerCase().split(/\s+/);
  return rows.filter((row) => {
    const problems = row.problems.map((each) => each.text);
    const words = [row.path, row.conn_id, row.link.dag_id, ...kind.words(row), ...problems];
    const text = words.filter(Boolean).join("\n").toLowerCase();
    return terms.every((term) => text.includes(term));
  });
}

/** A long table is cut short, so that the next one is in reach. */
function shortened(id, kind, rows) {
  if (!rows.length) return null;
  const isWhole = expanded.has(id) || rows.length <= FIRST_ROWS;
  const onclick = () => expanded.add(id) && draw();
  return [
    table(kind.title, kind.columns, isWhole ? rows : rows.slice(0, FIRST_ROWS), answer.now),
    !isWhole && el("button", { onclick }, `Show all ${plural(rows.length, kind.noun)}`),
  ];
}

/** Each of the `parts` is a kind of row, and the rows of that kind. */
function section(title, parts) {
  const total = parts.flatMap(([, rows]) => rows).length;
  const tables = parts.map(([kind, rows]) => shortened(`${title} ${kind.noun}`, kind, rows));
  const heading = el("h2", {}, title, " ", el("span", { class: "muted" }, count(total)));
  return total > 0 && el("section", { class: "stack", "aria-label": title }, heading, tables);
}

function counts({ folders, campaigns }) {
  const some = (rows, what) => (rows.length ? `, ${count(rows.length)} ${what}` : "");
  const training = folders.filter((row) => ["running", "saving"].includes(row.training?.state));
  const underWay = campaigns.filter((row) => row.is_active);
  const urgent = [...folders, ...campaigns].filter((row) => row.needs_person).length;
  return [
    urgent ? `${count(urgent)} ${urgent === 1 ? "needs" : "need"} a person` : "Nothing needs a person",
    folders.length && plural(folders.length, "folder") + some(training, "training"),
    campaigns.length && plural(campaigns.length, "campaign") + some(underWay, "under way"),
  ];
}

function nothing(hasRows) {
  if (hasRows) return emptyState("Nothing matches the filter", "It looks at names, paths, DAGs, states and problems.");
  return emptyState(
    "No training folders or campaigns yet",
    ["A folder shows here once ", dagLink("checkpoint_gc"), " or ", dagLink("train_resume"), " has run for it. "],
    ["A campaign shows while ", dagLink("tiled_array"), " or ", dagLink("slurm_sweep"), " runs, and a week after. "],
    "Your own DAGs count too. You see only the DAGs that you may read.",
  );
}

function draw() {
  const kinds = [
    [FOLDERS, matching(FOLDERS, answer.folders)],
    [CAMPAIGNS, matching(CAMPAIGNS, answer.campaigns)],
  ];
  const only = (urgent) => kinds.map(([kind, rows]) => [kind, rows.filter((row) => row.needs_person === urgent)]);
  const others = only(false).map((part) => section(part[0].title, [part]));
  const sections = [section("Needs a person", only(true)), ...others];
  const hasRows = answer.folders.length + answer.campaigns.length > 0;
  document.querySelector("header").hidden = !hasRows;
  fill(byId("counts"), counts(answer).filter(Boolean).join(" · "));
  fill(byId("sections"), sections.some(Boolean) ? sections : nothing(hasRows));
}

// The filter is still there when one comes back from a row.
filter.value = sessionStorage.getItem(STORED_FILTER) ?? "";
filter.addEventListener("input", () => {
  sessionStorage.setItem(STORED_FILTER, filter.value);
  draw();
});

poll(
  overviewData,
  (found) => {
    answer = found;
    draw();
    return POLL_SECONDS;
  },
  byId("trouble"),
);
