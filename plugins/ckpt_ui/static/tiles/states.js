// The states of a tile, and how each is drawn: a colour, and a symbol if there is room.

import { square } from "../shell/marks.js";
import { colour } from "../shell/theme.js";

export const STATES = {
  done: { label: "Done", colour: "good" },
  checking: { label: "Being checked", colour: "busy", sign: "M4 7h.1M7 7h.1M10 7h.1", ink: "#3d2f00" },
  running: { label: "Running", colour: "busy", sign: "M5.5 4.5v5l4-2.5z", ink: "#3d2f00" },
  queued: { label: "Queued", colour: "idle", sign: "M4.5 7h5" },
  waiting: { label: "Waiting", colour: "idle-faint" },
  failed: { label: "Failed", colour: "bad", sign: "M4.5 4.5l5 5m0-5l-5 5" },
  cancelled: { label: "Cancelled", colour: "muted", sign: "M5 5h4v4h-4z" },
  unfinished: { label: "Not finished", colour: "idle", sign: "M4.5 9.5l5-5" },
  done_elsewhere: { label: "Done by other runs", colour: "good-faint" },
  missing_elsewhere: { label: "Missing, not in this run", colour: "idle-faint", sign: "M7 6.8v.4", ink: "#7d8696" },
};
export const NAMES = Object.keys(STATES);
export const OPEN = ["checking", "running", "queued", "waiting"];

/** Draw one cell. A tile that was retried has a corner in the colour of failure. */
export function stamp(name, pixels, retried = false) {
  const canvas = square(STATES[name], pixels);
  if (retried) {
    const pen = canvas.getContext("2d");
    const corner = new Path2D("M6.5-1H15v8.5z");
    Object.assign(pen, { fillStyle: colour("bad"), strokeStyle: colour("page") });
    pen.stroke(corner);
    pen.fill(corner);
  }
  return canvas;
}

/** A state's cell, to show beside its name. `data-look` lets `fill` notice that the state or theme has changed. */
export function mark(name, retried = false) {
  const canvas = stamp(name, Math.ceil(14 * devicePixelRatio), retried);
  canvas.className = "mark";
  canvas.ariaHidden = "true";
  canvas.dataset.look = `${name} ${colour("page")}`;
  return canvas;
}
