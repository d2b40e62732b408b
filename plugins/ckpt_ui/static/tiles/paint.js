// Draw the rows that are in view. The cost follows the size of the window, not of the campaign.

import { colour } from "../shell/theme.js";
import { DIMMED, RETRIED, STATE_BITS } from "./campaign.js";
import { NAMES, STATES, stamp } from "./states.js";

const LEAST_FOR_SIGNS = 10;
export const ENLARGED = 1;
const MOST_ENLARGED = 1000;
const FAILED = NAMES.indexOf("failed");

const opacity = (cell) => (cell & DIMMED ? 0.16 : 1);

export function paint(canvas, campaign, layout, { top, width, height }) {
  const ratio = devicePixelRatio;
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  const rows = [...layout.rowsBetween(top, top + height)].map((row) => ({ ...row, y: row.y - top }));
  const snap = (length) => Math.round(length * ratio); // edges between device pixels would blur
  (layout.cell >= LEAST_FOR_SIGNS ? paintStamps : paintPixels)(pen, campaign.cells, rows, layout, snap);
  pen.globalAlpha = 1;
  pen.scale(ratio, ratio);
  paintLabels(pen, campaign, rows, layout);
}

function paintStamps(pen, cells, rows, { cell: size, gap }, snap) {
  const stamps = [];
  const pixels = snap(size - gap);
  for (const { x, y, start, end } of rows) {
    for (let index = start; index < end; index++) {
      const cell = cells[index];
      stamps[cell] ??= stamp(NAMES[cell & STATE_BITS], pixels, cell & RETRIED);
      pen.globalAlpha = opacity(cell);
      pen.drawImage(stamps[cell], snap(x + (index - start) * size), snap(y));
    }
  }
}

/** The pixel for each value of a cell, as image data holds it. */
function palette() {
  const pen = new OffscreenCanvas(2 * DIMMED, 1).getContext("2d", { willReadFrequently: true });
  const colours = NAMES.map((name) => colour(STATES[name].colour));
  for (let cell = 0; cell < 2 * DIMMED; cell++) {
    Object.assign(pen, { fillStyle: colours[cell & STATE_BITS], globalAlpha: opacity(cell) });
    pen.fillRect(cell, 0, 1, 1);
  }
  return new Uint32Array(pen.getImageData(0, 0, 2 * DIMMED, 1).data.buffer);
}

/** With too many cells to draw one by one, write one line of pixels for each row, and copy it down. */
function paintPixels(pen, cells, rows, { cell: size, gap }, snap) {
  const { width, height } = pen.canvas;
  const image = pen.createImageData(width, height);
  const [pixels, colours] = [new Uint32Array(image.data.buffer), palette()];
  const failures = [];
  for (const { x, y, start, end } of rows) {
    const [top, bottom] = [Math.max(0, snap(y)), Math.min(height, snap(y + size - gap))];
    if (top >= bottom) continue;
    const line = top * width;
    for (let index = start, left = x; index < end; index++, left += size) {
      for (let at = snap(left), stop = snap(left + size - gap); at < stop; at++)
        pixels[line + at] = colours[cells[index]];
      if (cells[index] === FAILED) failures.push([left, y]);
    }
    const [from, to] = [snap(x), snap(x + (end - start) * size)];
    for (let below = top + 1; below < bottom; below++) pixels.copyWithin(below * width + from, line + from, line + to);
  }
  pen.putImageData(image, 0, 0);
  if (gap || failures.length > MOST_ENLARGED) return;
  // One failure among 100,000 tiles must still catch the eye, so it is drawn larger, and with a rim.
  for (const [grow, name] of [
    [ENLARGED + 1, "page"],
    [ENLARGED, STATES.failed.colour],
  ]) {
    pen.fillStyle = colour(name);
    const side = snap(size + 2 * grow);
    for (const [x, y] of failures) pen.fillRect(snap(x - grow), snap(y - grow), side, side);
  }
}

function paintLabels(pen, campaign, rows, layout) {
  const font = `10px ${getComputedStyle(document.body).fontFamily}`;
  Object.assign(pen, { font, fillStyle: colour("muted"), textAlign: layout.side ? "left" : "right" });
  const every = [1, 2, 5, 10, 20].find((each) => each * layout.cell >= 20);
  for (const { panel, row, x, y, start } of rows) {
    if (layout.side && row === 0) pen.fillText(`z ${panel}`, x, y - 4);
    if (!layout.side && row % every === 0)
      pen.fillText(campaign.tileAt(start), x - 6, y + Math.max(7, layout.cell / 2 + 3));
  }
}
