// A grid sweep by its axes: a column for each value of one field, and a row for each combination of the others.

import { el } from "../shell/dom.js";
import { inline } from "../shell/marks.js";
import { STATES } from "./states.js";
import { causeText } from "./table.js";

/** The fields that have more than one value. None if masked or shortened values are alike, and would share a cell. */
export function axesOf({ fields, axes }) {
  if (axes.some((axis) => new Set(axis).size < axis.length)) return [];
  return fields.map((_, field) => field).filter((field) => axes[field]?.length > 1);
}

/** Sort the rows into lines, each a map from the value of the field `across` to its item. */
export function linesOf(items, rows, across) {
  const down = axesOf(items).filter((field) => field !== across);
  const lines = new Map();
  for (const row of rows) {
    const key = down.map((field) => row.values[field]).join("\0");
    if (!lines.has(key)) lines.set(key, new Map());
    lines.get(key).set(row.values[across], row);
  }
  const present = new Set(rows.map((row) => row.values[across]));
  const columns = items.axes[across].filter((value) => present.has(value));
  return { down, across, columns, lines: [...lines.values()] };
}

export function grid(campaign, { fields }, { down, across, columns, lines }) {
  const cell = (row) => {
    if (!row) return el("td");
    const look = STATES[campaign.stateOf(row.tile)];
    const label = [row.name, look.label, causeText(campaign, row.tile)].filter(Boolean).join(" · ");
    const button = el("button", { "aria-label": label, title: label, "data-key": `item ${row.tile}` }, inline(look));
    return el("td", { "data-tile": row.tile, class: campaign.isDimmed(row.tile) && "dimmed" }, button);
  };
  const valuesOf = (line) => line?.values().next().value.values;
  const line = (each, index) => {
    const [values, above] = [valuesOf(each), valuesOf(lines[index - 1])];
    const firstNew = down.findIndex((field) => values[field] !== above?.[field]);
    const heading = (field, depth) => {
      const look = depth < firstNew ? "value repeated" : "value";
      return el("th", { scope: "row", class: look, title: values[field] }, values[field]);
    };
    const cells = columns.map((value) => cell(each.get(value)));
    const startsBlock = index > 0 && firstNew < down.length - 1;
    return el("tr", { class: startsBlock && "block" }, down.map(heading), cells);
  };
  return el(
    "table",
    { id: "grid", "aria-label": "Items by their values" },
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        down.map((field) => el("th", { scope: "col", rowspan: 2, class: "down" }, fields[field])),
        el("th", { scope: "colgroup", colspan: columns.length }, fields[across]),
      ),
      el("tr", {}, columns.map((value) => el("th", { scope: "col", class: "value", title: value }, value))),
    ),
    el("tbody", {}, lines.map(line)),
  );
}
