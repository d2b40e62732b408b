// Draw the rows that are in view. The cost follows the size of the window, not of the campaign.

import { colour } from "../shell/theme.js";
import { DIMMED, RETRIED, STATE_BITS } from "./campaign.js";
import { NAMES, STATES, stamp } from "./states.js";

const LEAST_FOR_SIGNS = 10;
const LEAST_FOR_GAPS = 5;
const FAILED = NAMES.indexOf("failed");

const opacity = (cell) => (cell & DIMMED ? 0.16 : 1);

export function paint(canvas, campaign, layout, { top, width, height }) {
  const ratio = devicePixelRatio;
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  const rows = [...layout.rowsBetween(top, top + height)].map((row) => ({ ...row, y: row.y - top }));
  const snap = (length) => Math.round(length * ratio); // edges between device pixels would blur
  (layout.cell >= LEAST_FOR_SIGNS ? paintStamps : paintRuns)(pen, campaign.cells, rows, layout.cell, snap);
  pen.globalAlpha = 1;
  pen.scale(ratio, ratio);
  paintLabels(pen, campaign, rows, layout);
}

function paintStamps(pen, cells, rows, size, snap) {
  const stamps = [];
  const pixels = snap(size - (size < 20 ? 1 : 2));
  for (const { x, y, start, end } of rows) {
    for (let index = start; index < end; index++) {
      const cell = cells[index];
      stamps[cell] ??= stamp(NAMES[cell & STATE_BITS], pixels, cell & RETRIED);
      pen.globalAlpha = opacity(cell);
      pen.drawImage(stamps[cell], snap(x + (index - start) * size), snap(y));
    }
  }
}

/** Neighbours of one state are one rectangle. */
function paintRuns(pen, cells, rows, size, snap) {
  const colours = NAMES.map((name) => colour(STATES[name].colour));
  const box = (x, y, wide, high) => [snap(x), snap(y), snap(x + wide) - snap(x), snap(y + high) - snap(y)];
  const runs = [];
  for (const { x, y, start, end } of rows) {
    for (let from = start, to = start; from < end; from = to) {
      while (to < end && cells[to] === cells[from]) to++;
      (runs[cells[from]] ??= []).push([x + (from - start) * size, y, (to - from) * size]);
    }
  }
  runs.forEach((same, cell) => {
    Object.assign(pen, { fillStyle: colours[cell & STATE_BITS], globalAlpha: opacity(cell) });
    for (const [x, y, wide] of same) pen.fillRect(...box(x, y, wide, size));
  });
  if (size >= LEAST_FOR_GAPS) {
    for (const { x, y, start, end } of rows) {
      pen.clearRect(...box(x, y + size - 1, (end - start) * size, 1));
      for (let column = 1; column <= end - start; column++) pen.clearRect(...box(x + column * size - 1, y, 1, size));
    }
  } else {
    // One failure among 100,000 tiles must still catch the eye, so it is drawn larger, and with a rim.
    for (const [grow, fillStyle] of [[2, colour("page")], [1, colours[FAILED]]]) {
      Object.assign(pen, { fillStyle, globalAlpha: 1 });
      for (const [x, y, wide] of runs[FAILED] ?? []) {
        pen.fillRect(...box(x - grow, y - grow, wide + 2 * grow, size + 2 * grow));
      }
    }
  }
}

function paintLabels(pen, campaign, rows, layout) {
  const font = `10px ${getComputedStyle(document.body).fontFamily}`;
  Object.assign(pen, { font, fillStyle: colour("muted"), textAlign: layout.side ? "left" : "right" });
  const every = [1, 2, 5, 10, 20].find((each) => each * layout.cell >= 20);
  for (const { panel, row, x, y, start } of rows) {
    if (layout.side && row === 0) pen.fillText(`z ${panel}`, x, y - 4);
    if (!layout.side && row % every === 0) pen.fillText(campaign.tileAt(start), x - 6, y + Math.max(7, layout.cell / 2 + 3));
  }
}
