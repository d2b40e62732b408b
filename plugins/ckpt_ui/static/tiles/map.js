// The map and its tools: scrolling, zoom, pointer and keyboard.

import { byId } from "../shell/dom.js";
import { Layout, MARGIN } from "./layout.js";
import { ENLARGED, paint } from "./paint.js";
import { STATES } from "./states.js";

export class TileMap {
  #view = byId("map");
  #canvas = this.#view.querySelector("canvas");
  #campaign;
  #layout;
  #choose;
  #titleOf;
  #selected = -1;
  #zoom = 0;
  #sliced = true;
  #frame = 0;

  /** `choose` is called with the tile that the user picks, or null. `titleOf` says what a tile is called. */
  constructor(choose, titleOf) {
    [this.#choose, this.#titleOf] = [choose, titleOf];
    new ResizeObserver(() => this.#arrange()).observe(this.#view);
    this.#view.addEventListener("scroll", () => this.#repaint());
    this.#view.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("click", (event) => this.#pick(this.#indexUnder(event)));
    this.#canvas.addEventListener("pointermove", (event) => this.#hover(event));
    this.#canvas.addEventListener("pointerleave", () => (byId("tip").hidden = true));
    byId("zoom-in").addEventListener("click", () => this.#zoomBy(1));
    byId("zoom-out").addEventListener("click", () => this.#zoomBy(-1));
    byId("slices").addEventListener("click", () => {
      this.#sliced = !this.#sliced;
      this.#arrange();
      this.#reveal();
    });
    byId("find").addEventListener("input", ({ target }) => target.setCustomValidity(""));
    byId("find").addEventListener("keydown", (event) => event.key === "Enter" && this.#find(event.target));
  }

  show(campaign, tile) {
    const moved = tile !== (this.#selected < 0 ? null : this.#campaign.tileAt(this.#selected));
    this.#campaign = campaign;
    this.#selected = tile === null ? -1 : campaign.indexOf(tile);
    this.#arrange();
    if (moved) this.#reveal();
  }

  #arrange() {
    if (!this.#campaign || !this.#view.clientWidth) return;
    const { length, side, all } = this.#campaign;
    const frame = {
      length,
      side: this.#sliced ? side : null,
      gutter: 8 + 7 * String(all.at(-1)[1]).length,
      width: this.#view.clientWidth,
      height: this.#view.clientHeight,
    };
    const layout = (this.#layout = Layout.fitting(frame, this.#zoom));
    byId("sheet").style.height = `${layout.height}px`;
    Object.assign(byId("slices"), { hidden: !side, ariaPressed: String(this.#sliced) });
    byId("zoom-in").disabled = !layout.canGrow;
    byId("zoom-out").disabled = !layout.canShrink;
    byId("cursor").hidden = this.#selected < 0;
    const { x, y } = layout.place(Math.max(0, this.#selected));
    const size = `${layout.cell - layout.gap}px`;
    Object.assign(byId("cursor").style, { left: `${x}px`, top: `${y}px`, width: size, height: size });
    this.#repaint();
  }

  #repaint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      const { scrollTop: top, clientWidth: width, clientHeight: height } = this.#view;
      if (this.#layout && width && height) paint(this.#canvas, this.#campaign, this.#layout, { top, width, height });
    });
  }

  #reveal() {
    if (this.#selected < 0 || !this.#layout) return;
    const { y } = this.#layout.place(this.#selected);
    const { scrollTop, clientHeight } = this.#view;
    const isInView = y >= scrollTop + MARGIN && y + this.#layout.cell + MARGIN <= scrollTop + clientHeight;
    if (!isInView) this.#view.scrollTop = y - clientHeight / 2;
  }

  #zoomBy(step) {
    if (!(step > 0 ? this.#layout.canGrow : this.#layout.canShrink)) return;
    const share = this.#view.scrollTop / this.#layout.height;
    this.#zoom += step;
    this.#arrange();
    this.#view.scrollTop = share * this.#layout.height;
    this.#reveal();
  }

  #pick(index) {
    this.#choose(index < 0 ? null : this.#campaign.tileAt(index));
  }

  /** Where cells are tiny, a failed one is drawn larger, and its whole drawn area responds to the pointer. */
  #indexUnder(event) {
    const at = (dx, dy) => this.#layout.indexAt(event.offsetX + dx, event.offsetY + dy + this.#view.scrollTop);
    const reach = this.#layout.gap ? [0] : [0, -ENLARGED, ENLARGED, -ENLARGED - 1, ENLARGED + 1];
    const near = reach.flatMap((dx) => reach.map((dy) => at(dx, dy)));
    return near.find((index) => this.#campaign.hasFailed(index)) ?? near[0];
  }

  #hover(event) {
    const [index, tip] = [this.#indexUnder(event), byId("tip")];
    tip.hidden = index < 0;
    this.#canvas.style.cursor = index < 0 ? "" : "pointer";
    if (index < 0) return;
    const tile = this.#campaign.tileAt(index);
    tip.textContent = `${this.#titleOf(tile)} · ${STATES[this.#campaign.stateOf(tile)].label}`;
    const left = Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4);
    Object.assign(tip.style, { left: `${left}px`, top: `${event.clientY - 32}px` });
  }

  #find(input) {
    const text = input.value.replace(/[\s,]/g, "");
    const index = /^\d+$/.test(text) ? this.#campaign.indexOf(Number(text)) : -1;
    if (index < 0) {
      const { all, map } = this.#campaign;
      input.setCustomValidity(`No such ${map.noun}. The first is ${all[0][0]} and the last is ${all.at(-1)[1]}.`);
      input.reportValidity();
      return;
    }
    input.value = "";
    this.#pick(index);
    this.#view.focus();
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { columns, perPanel, side, length } = this.#layout;
    const at = this.#selected;
    const move = (by) => this.#pick(at < 0 ? 0 : at + by >= 0 && at + by < length ? at + by : at);
    const seek = (step) => {
      const index = this.#campaign.nextFailed(at < 0 && step < 0 ? 0 : at, step);
      if (index >= 0) this.#pick(index);
    };
    const page = side ? perPanel : 10 * columns;
    const action = {
      arrowleft: () => move(-1),
      arrowright: () => move(1),
      arrowup: () => move(-columns),
      arrowdown: () => move(columns),
      pageup: () => move(-page),
      pagedown: () => move(page),
      home: () => this.#pick(0),
      end: () => this.#pick(length - 1),
      n: () => seek(1),
      p: () => seek(-1),
      "+": () => this.#zoomBy(1),
      "-": () => this.#zoomBy(-1),
    }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
