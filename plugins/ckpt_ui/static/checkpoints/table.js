// The table of checkpoints. Only the rows that are in view have elements.

import { byId, el, fill } from "../shell/dom.js";
import { columnsFor, leastWidth } from "./columns.js";

const ROW_PIXELS = 28;
const SPARE_ROWS = 4;

export class Table {
  #grid = byId("table");
  #made = new Map();
  #view;
  #columns;
  #room;

  /** The callbacks `pick` and `act` are given a checkpoint's name. */
  constructor(pick, act) {
    this.#grid.addEventListener("scroll", () => this.#render());
    new ResizeObserver(() => this.#resize()).observe(this.#grid);
    this.#grid.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const { listed, picked } = this.#view;
      const index = this.#destination(event.key);
      if (event.key === "Enter" && picked && event.target === this.#grid) act(picked.name);
      else if (index !== undefined && listed.length) pick(listed[Math.max(0, Math.min(index, listed.length - 1))].name);
      else return;
      event.preventDefault();
    });
  }

  #destination(key) {
    const { listed, picked } = this.#view;
    const at = listed.indexOf(picked);
    const page = Math.floor(this.#grid.clientHeight / ROW_PIXELS) - 1;
    if (key.toLowerCase() === "n") {
      const blocked = listed.flatMap(({ state }, index) => (state === "blocked" ? index : []));
      return blocked.find((index) => index > at) ?? blocked[0];
    }
    const moves = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page };
    return { ...moves, Home: 0, End: listed.length - 1 }[key];
  }

  /** `view` has the `collection` and `overview`, the rows that are `listed`, the `picked` one, and the `metric`. */
  show(view) {
    this.#view = view;
    this.#made.clear();
    this.#room = this.#grid.offsetWidth;
    this.#columns = columnsFor(view, this.#room);
    this.#grid.style.setProperty("--tracks", this.#columns.map(({ track }) => track).join(" "));
    this.#grid.style.setProperty("--least", `${leastWidth(this.#columns)}px`);
    const heading = ({ title, isNumber, isSpoken }) =>
      el("div", { role: "columnheader", class: isSpoken ? "spoken" : isNumber && "number", title }, title);
    fill(byId("head"), this.#columns.map(heading));
    this.#grid.ariaRowCount = view.listed.length + 1;
    byId("rows").style.height = `${view.listed.length * ROW_PIXELS}px`;
    this.#render();
  }

  #resize() {
    if (this.#view && this.#room !== this.#grid.offsetWidth) this.show(this.#view);
    else this.#render();
  }

  pick(picked) {
    this.#view = { ...this.#view, picked };
    const index = this.#view.listed.indexOf(picked);
    if (index >= 0) {
      const lowest = (index + 2) * ROW_PIXELS - this.#grid.clientHeight;
      this.#grid.scrollTop = Math.min(index * ROW_PIXELS, Math.max(lowest, this.#grid.scrollTop));
    }
    this.#render();
  }

  /** Scroll the page so that the picked row shows above `cover`. */
  uncover(cover) {
    const place = this.#made.get(this.#view.picked)?.getBoundingClientRect();
    if (!place) return;
    const hidden = place.bottom + ROW_PIXELS / 2 - cover.getBoundingClientRect().top;
    scrollBy(0, Math.min(Math.max(0, hidden), place.top));
  }

  #render() {
    if (!this.#view) return;
    const { scrollTop, clientHeight } = this.#grid;
    const first = Math.max(0, Math.floor(scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const inView = this.#view.listed.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_PIXELS) + SPARE_ROWS);
    this.#made = new Map(inView.map((row, offset) => [row, this.#made.get(row) ?? this.#row(row, first + offset)]));
    const [rows, wanted] = [byId("rows"), new Set(this.#made.values())];
    for (const element of [...rows.children]) if (!wanted.has(element)) element.remove();
    [...this.#made].forEach(([row, element], offset) => {
      element.ariaSelected = String(row === this.#view.picked);
      if (!element.isConnected) rows.insertBefore(element, rows.children[offset] ?? null);
    });
    this.#grid.setAttribute("aria-activedescendant", this.#made.get(this.#view.picked)?.id ?? "");
  }

  #row(row, index) {
    const gridCell = ({ cell, isNumber }) => el("div", { role: "gridcell", class: isNumber && "number" }, cell(row));
    const place = { id: `row-${index}`, "aria-rowindex": index + 2, style: { top: `${index * ROW_PIXELS}px` } };
    return el(
      "div",
      { role: "row", "data-pick": row.name, ...place },
      this.#columns.map(gridCell),
    );
  }
}
