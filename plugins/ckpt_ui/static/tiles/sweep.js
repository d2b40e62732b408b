// Show a sweep as a grid, a table or the map, and keep track of the user's filter and order.

import { byId, el, fill } from "../shell/dom.js";
import { count, plural } from "../shell/format.js";
import { axesOf, grid, linesOf } from "./grid.js";
import { STATES } from "./states.js";
import { causeText, columnsOf, table } from "./table.js";

const ROWS_AT_ONCE = 200;
const CELLS_AT_ONCE = 2000;

export class SweepView {
  #campaign;
  #items;
  #view = null;
  #across = null;
  #order = { key: null, sign: 1 };
  #pages = 1;
  #selected = null;

  /** `choose` is called with the number of the item that the user picks. */
  constructor(choose) {
    byId("items").addEventListener("click", ({ target }) => {
      const pressed = target.closest("[data-tile], [data-sort], [data-more]");
      const { tile, sort, more } = pressed?.dataset ?? {};
      if (tile) choose(Number(tile));
      if (sort) this.#order = { key: sort, sign: pressed.parentElement.ariaSort === "ascending" ? -1 : 1 };
      if (sort) this.#startOver();
      if (more) this.#showMore();
    });
    byId("filter").addEventListener("input", () => this.#startOver());
    byId("across").addEventListener("change", ({ target }) => {
      this.#across = target.value;
      this.#startOver();
    });
  }

  show(campaign, items) {
    [this.#campaign, this.#items] = [campaign, items];
    this.#draw();
  }

  select(tile) {
    this.#selected = tile;
    byId("items").querySelector("[aria-current]")?.removeAttribute("aria-current");
    byId("items").querySelector(`[data-tile="${tile}"]`)?.setAttribute("aria-current", "true");
  }

  get selectedButton() {
    return byId("items").querySelector("[aria-current] button");
  }

  #showMore() {
    this.#pages++;
    this.#draw();
  }

  #startOver() {
    this.#pages = 1;
    byId("items").scrollTop = 0;
    this.#draw();
  }

  #draw() {
    const items = this.#items;
    const views = [axesOf(items).length > 1 && "Grid", items.rows.length > 0 && "Table", "Map"].filter(Boolean);
    const view = views.includes(this.#view) ? this.#view : views[0];
    const button = (name) => {
      const onclick = () => {
        this.#view = name;
        this.#startOver();
      };
      return el("button", { "aria-pressed": String(name === view), "data-key": name, onclick }, name);
    };
    fill(byId("views"), views.map(button));
    byId("sweep-tools").hidden = views.length < 2;
    byId("across-choice").hidden = view !== "Grid";
    for (const id of ["map", "tools"]) byId(id).hidden = view !== "Map";
    for (const id of ["items", "filter", "listed"]) byId(id).hidden = view === "Map";
    const find = `Go to ${items.noun === "item" ? "number" : "tile"}`;
    Object.assign(byId("find"), { placeholder: find, ariaLabel: find });
    if (view === "Map") fill(byId("items"));
    else this.#drawItems(view);
  }

  #drawItems(view) {
    const [campaign, items, box] = [this.#campaign, this.#items, byId("items")];
    const known = items.rows.filter(({ tile }) => campaign.indexOf(tile) >= 0);
    const words = ({ tile }) => `${STATES[campaign.stateOf(tile)].label}\n${causeText(campaign, tile)}`;
    const found = known.filter(items.filter(byId("filter").value, words));
    const rows = view === "Grid" ? found : found.filter(({ tile }) => !campaign.isDimmed(tile));
    const [content, hasMore] = view === "Grid" ? this.#grid(rows) : this.#table(rows);
    const { scrollTop, scrollLeft } = box;
    box.querySelector("[aria-current]")?.removeAttribute("aria-current"); // or an unchanged table would be replaced
    fill(
      box,
      rows.length > 0 ? content : el("p", { class: "muted" }, "No item matches."),
      hasMore && el("button", { "data-more": "yes", "data-key": "more" }, "Show more"),
    );
    Object.assign(box, { scrollTop, scrollLeft });
    this.select(this.#selected);
    const example = `${items.fields[0]}=${items.rows[0].values[0].split(/\s/)[0].slice(0, 20)}`;
    byId("filter").placeholder = `Filter, such as ${example}`;
    const partial = known.length < campaign.length && [
      `The table has ${count(known.length)} of the ${count(campaign.length)} items: `,
      "failed ones, running ones and the first. The map has all. ",
    ];
    fill(byId("listed"), partial, rows.length < known.length && `${plural(rows.length, "item")} listed.`);
  }

  #table(rows) {
    const columns = columnsOf(this.#campaign, this.#items);
    // Until the user sorts, what has failed or runs comes first in a table that is longer than one page.
    const order = this.#order.key || rows.length <= ROWS_AT_ONCE ? this.#order : { key: "state", sign: 1 };
    const rank = columns.find(({ key }) => key === order.key)?.rank() ?? (() => 0);
    const ranked = rows.map((row) => [order.sign * rank(row), row]).sort((one, other) => one[0] - other[0]);
    const shown = ranked.slice(0, this.#pages * ROWS_AT_ONCE).map(([, row]) => row);
    return [table(this.#campaign, columns, shown, order), shown.length < rows.length];
  }

  #grid(rows) {
    const items = this.#items;
    const names = axesOf(items).map((field) => items.fields[field]);
    const across = names.includes(this.#across) ? this.#across : names.at(-1);
    fill(
      byId("across"),
      names.map((name) => el("option", {}, name)),
    );
    byId("across").value = across;
    const shape = linesOf(items, rows, items.fields.indexOf(across));
    const lines = shape.lines.slice(0, this.#pages * Math.ceil(CELLS_AT_ONCE / shape.columns.length));
    return [grid(this.#campaign, items, { ...shape, lines }), lines.length < shape.lines.length];
  }
}
