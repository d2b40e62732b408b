// The checkpoints along the step axis: a metric, sizes, and a lane each for verdicts, pins, copies and evals.

import { byId } from "../shell/dom.js";
import { bytes, count } from "../shell/format.js";
import { square } from "../shell/marks.js";
import { colour } from "../shell/theme.js";
import { figure } from "./collection.js";
import { COPIES, EVALS, PIN, STATES } from "./states.js";

const [LEFT, RIGHT, INSET] = [72, 8, 12];
const [METRIC, SIZE, LANE, AXIS] = [84, 38, 18, 22];
const [CELL, LEAST_CELL] = [14, 10];
const DIMMED = 0.2;

const extent = (values) => [Math.min, Math.max].map((best) => values.reduce((one, other) => best(one, other)));

/** About `wanted` round numbers between `low` and `high`, for the labels of the axis. */
function ticks(low, high, wanted) {
  const rough = Math.max(1, (high - low) / wanted);
  const gap = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap || 0);
}

export class Chart {
  #canvas = byId("chart");
  #pen = this.#canvas.getContext("2d");
  #zoom = 1;
  #points = [];
  #view;
  #width;
  #cell;

  constructor(pick) {
    const tip = byId("tip");
    new ResizeObserver(() => this.#draw()).observe(this.#canvas.parentElement);
    this.#canvas.addEventListener("click", (event) => {
      pick(this.#nearest(event)?.name);
      byId("table").focus({ preventScroll: true });
    });
    this.#canvas.addEventListener("pointerleave", () => (tip.hidden = true));
    this.#canvas.addEventListener("pointermove", (event) => {
      const row = this.#nearest(event);
      tip.hidden = !row;
      if (!row) return;
      const value = figure(this.#view.collection.valueOf(row, this.#view.metric));
      tip.textContent = [row.name, STATES[row.state].label, bytes(row.size), value].filter(Boolean).join(" · ");
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
      tip.style.top = `${event.clientY + 16}px`;
    });
    byId("zoom-in").addEventListener("click", () => this.zoom(2));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.5));
  }

  show(view) {
    if (view.collection !== this.#view?.collection) this.#zoom = 1;
    this.#view = view;
    this.#draw();
  }

  /** Move the cursor to a checkpoint. The chart is drawn again only if that checkpoint is out of view. */
  pick(picked) {
    this.#view = { ...this.#view, picked };
    if (!this.#moveCursor() && picked) this.#draw();
  }

  #moveCursor() {
    const point = this.#points.find(({ row }) => row === this.#view.picked);
    byId("cursor").hidden = !point;
    if (point) Object.assign(byId("cursor").style, { left: `${point.x}px`, width: `${this.#cell + 6}px` });
    return Boolean(point);
  }

  /** Zoom around the selected checkpoint, or around the newest if none is selected. */
  zoom(factor) {
    if (factor < 1 || this.#points.length > 2) this.#zoom = Math.max(1, this.#zoom * factor);
    this.#draw();
  }

  #nearest({ offsetX }) {
    const away = (point) => Math.abs(point.x - offsetX);
    const lit = this.#points.filter(({ isLit }) => isLit);
    return lit.reduce((best, point) => (away(point) < away(best) ? point : best), lit[0])?.row;
  }

  /** Position the checkpoints in view. Returns the steps at both ends, and a function for a step's position. */
  #place() {
    const { collection, listed, picked } = this.#view;
    const rows = collection.rows.filter(({ step }) => step !== null).reverse();
    const [first, last] = [rows[0]?.step ?? 0, rows.at(-1)?.step ?? 0];
    const span = (last - first) / this.#zoom;
    const low = Math.max(first, Math.min((picked?.step ?? last) - span / 2, last - span));
    const high = this.#zoom === 1 ? last : low + span;
    const xOf = (step) => LEFT + INSET + (span ? (step - low) / span : 0.5) * (this.#width - LEFT - RIGHT - 2 * INSET);
    const lit = new Set(listed);
    this.#points = rows
      .filter(({ step }) => low <= step && step <= high)
      .map((row) => ({ row, x: Math.round(xOf(row.step)), isLit: lit.has(row) }));
    const gaps = this.#points.slice(1).map(({ row }, index) => xOf(row.step) - xOf(this.#points[index].row.step));
    const sorted = Float64Array.from(gaps.filter(Boolean)).sort();
    this.#cell = Math.max(1, Math.min(CELL, Math.floor(sorted[sorted.length >> 2] ?? Infinity) - 1));
    return { low, high, xOf };
  }

  #draw() {
    this.#width = this.#canvas.parentElement.clientWidth;
    if (!this.#view || !this.#width) return;
    const { collection, metric } = this.#view;
    const { low, high, xOf } = this.#place();
    const lanes = [
      ["Verdict", STATES, (row) => row.state],
      ["Pinned", { true: PIN }, (row) => row.isPinned],
      [collection.archive.title, COPIES, (row) => row.copy],
      ["Evals", EVALS, (row) => row.worstEval],
    ].filter(([, , stateOf]) => collection.rows.some(stateOf));
    const [gridTop, sizesTop] = metric ? [14, METRIC] : [0, 0];
    const bottom = sizesTop + SIZE + lanes.length * LANE + 4;
    const [canvas, pen] = [this.#canvas, this.#pen];
    Object.assign(canvas, { width: this.#width * devicePixelRatio, height: (bottom + AXIS) * devicePixelRatio });
    canvas.style.height = `${bottom + AXIS}px`;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `11px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle" });

    for (const step of ticks(low, high, this.#width / 90)) {
      const [x, text] = [Math.round(xOf(step)), count(step)];
      this.#box("line", x, gridTop, 1, bottom + 4 - gridTop);
      this.#label(text, bottom + 13, Math.min(x, this.#width - pen.measureText(text).width / 2), "center");
    }
    this.#box("line", LEFT, bottom, this.#width - LEFT - RIGHT, 1);
    this.#label("Step", bottom + 13, LEFT - 20);
    this.#moveCursor();
    if (metric) this.#metric();
    this.#sizes(sizesTop);
    lanes.forEach((lane, index) => this.#lane(sizesTop + SIZE + 2 + index * LANE, ...lane));
    byId("zoom-out").disabled = this.#zoom === 1;
  }

  #box(name, ...place) {
    this.#pen.fillStyle = colour(name);
    this.#pen.fillRect(...place);
  }

  #label(text, y, x = LEFT - 6, textAlign = "right") {
    Object.assign(this.#pen, { fillStyle: colour("muted"), textAlign, globalAlpha: 1 });
    this.#pen.fillText(text, x, y);
  }

  #metric() {
    const { collection, metric } = this.#view;
    const pen = this.#pen;
    const known = this.#points
      .map(({ x, row }) => ({ x, value: collection.valueOf(row, metric) }))
      .filter(({ value }) => value !== null);
    const aim = collection.report.metric?.metric === metric && collection.report.metric.mode;
    const title = metric + (aim ? ` (${aim === "min" ? "lower" : "higher"} is better)` : "");
    this.#label(known.length ? title : `${metric} is not known here`, 7, this.#width - RIGHT);
    if (!known.length) return;
    const [least, most] = extent(known.map(({ value }) => value));
    const yOf = (value) => 18 + (METRIC - 32) * (most > least ? (most - value) / (most - least) : 0.5);
    for (const value of new Set([least, most])) this.#label(figure(value), yOf(value));
    // One stroke for each column of pixels, however many checkpoints share it.
    const columns = [...Map.groupBy(known, ({ x }) => x)].map(([x, all]) => [x, extent(all.map(({ value }) => value))]);
    const accent = colour("accent");
    Object.assign(pen, { strokeStyle: accent, fillStyle: accent, lineWidth: 1.5, lineJoin: "round" });
    pen.beginPath();
    for (const [x, values] of columns) for (const value of values) pen.lineTo(x, yOf(value));
    pen.stroke();
    for (const { x, value } of known.length * 6 < this.#width ? known : []) {
      pen.beginPath();
      pen.arc(x, yOf(value), 2.5, 0, 2 * Math.PI);
      pen.fill();
    }
  }

  #sizes(top) {
    const [, most] = extent([1, ...this.#points.map(({ row }) => row.size)]);
    this.#label(bytes(most), top + 6);
    this.#label("Size", top + SIZE - 12);
    this.#pen.fillStyle = colour("idle");
    const width = Math.min(this.#cell, 8);
    for (const [x, points] of Map.groupBy(this.#points, (point) => point.x)) {
      const height = Math.max(1, ((SIZE - 6) * extent(points.map(({ row }) => row.size))[1]) / most);
      this.#pen.globalAlpha = points.some(({ isLit }) => isLit) ? 0.7 : DIMMED;
      this.#pen.fillRect(x - (width >> 1), top + SIZE - 3 - height, width, height);
    }
  }

  #lane(top, title, looks, stateOf) {
    this.#label(title, top + LANE / 2);
    for (const isLit of [false, true]) {
      const points = this.#points.filter((each) => each.isLit === isLit);
      this.#pen.globalAlpha = isLit ? 1 : DIMMED;
      if (this.#cell >= LEAST_CELL) this.#squares(top, points, looks, stateOf);
      else this.#strokes(top, points, looks, stateOf);
    }
  }

  #squares(top, points, looks, stateOf) {
    const cell = this.#cell;
    for (const [state, look] of Object.entries(looks)) {
      const picture = square(look, Math.ceil(cell * devicePixelRatio));
      for (const { x } of points.filter(({ row }) => String(stateOf(row)) === state))
        this.#pen.drawImage(picture, x - (cell >> 1), top + ((LANE - cell) >> 1), cell, cell);
    }
  }

  /** Divide each pixel column's height among its checkpoints' states. A rare state still gets two pixels. */
  #strokes(top, points, looks, stateOf) {
    const kinds = Object.entries(looks).map(([state, look]) => [state, look.height, colour(look.colour)]);
    for (const [x, column] of Map.groupBy(points, (point) => point.x)) {
      const states = column.map(({ row }) => String(stateOf(row)));
      let y = top + LANE - 2;
      for (const [state, full, fillStyle] of kinds) {
        const share = states.filter((each) => each === state).length / states.length;
        const height = share && Math.max(2, Math.round(CELL * full * share));
        y -= height;
        this.#pen.fillStyle = fillStyle;
        this.#pen.fillRect(x - (this.#cell >> 1), y, this.#cell, height);
      }
    }
  }
}
