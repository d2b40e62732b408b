// A sweep's items as a table.

import { el, tailOf } from "../shell/dom.js";
import { sentence } from "../shell/format.js";
import { inline } from "../shell/marks.js";
import { STATES } from "./states.js";

const BY_URGENCY = ["failed", "running", "checking", "cancelled", "unfinished", "queued", "waiting"];

export function causeText(campaign, tile) {
  const cause = campaign.causeOf(tile);
  if (!cause) return "";
  const text = cause.error ? `${cause.error} (${cause.cause})` : sentence(cause.cause);
  return campaign.stateOf(tile) === "failed" ? text : `Earlier: ${text}`;
}

/** Each column has a `key`, a `title`, and a `rank` that gives the function to sort its rows by. */
export function columnsOf(campaign, items) {
  const place = (list, entry) => list.indexOf(entry) + 1 || list.length + 1;
  const byState = (row) => place(BY_URGENCY, campaign.stateOf(row.tile));
  const byCause = (row) => place(campaign.causes, campaign.causeOf(row.tile));
  const ofField = (title, field) => ({ key: `field ${title}`, title, rank: () => items.rankBy(field) });
  return [
    { key: "name", title: "Item", rank: () => items.rankBy(-1) },
    { key: "state", title: "State", rank: () => byState },
    ...items.fields.map(ofField),
    campaign.causes.length > 0 && { key: "cause", title: "Cause", rank: () => byCause },
  ].filter(Boolean);
}

/** `order` has the `key` of the column that the rows are sorted by, and a `sign`. */
export function table(campaign, columns, rows, order) {
  const heading = ({ key, title }) => {
    const sorted = key === order.key && (order.sign > 0 ? "ascending" : "descending");
    const button = el("button", { class: "quiet", "data-sort": key, "data-key": `sort ${key}` }, title);
    return el("th", { scope: "col", "aria-sort": sorted }, button);
  };
  const line = ({ tile, name, values }) => {
    const [look, cause] = [STATES[campaign.stateOf(tile)], causeText(campaign, tile)];
    const text = (value, className) => el("td", { class: className, title: value }, value);
    const button = el("button", { class: "quiet", title: name, "data-key": `item ${tile}` }, tailOf(name));
    return el(
      "tr",
      { "data-tile": tile },
      el("th", { scope: "row" }, button),
      el("td", {}, el("span", { class: "marked" }, inline(look), look.label)),
      values.map((value) => text(value, "value")),
      campaign.causes.length > 0 && text(cause, "why"),
    );
  };
  return el(
    "table",
    { id: "table", "aria-label": "Items" },
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, rows.map(line)),
  );
}
