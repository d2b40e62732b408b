// The states of a checkpoint, of its copy and of its evals, and how each is drawn.

import { el } from "../shell/dom.js";
import { inline } from "../shell/marks.js";

const TICK = "M4 7.3l2.2 2.2L10 5";
const CROSS = "M4.5 4.5l5 5m0-5l-5 5";
const DASH = "M4.5 7h5";
const DOTS = "M4 7h.1M7 7h.1M10 7h.1";
const ON_YELLOW = "#3d2f00";

// Where checkpoints are too close together for symbols, each state is drawn as a stroke of its own `height`.
// Later states are drawn on top.
export const STATES = {
  deleted: { label: "Deleted", colour: "idle", sign: "M4.5 9.5l5-5", height: 0.35 },
  gone: { label: "Gone since", colour: "idle", sign: "M4.5 4.5l5 5", height: 0.35 },
  doomed: { label: "Would go", colour: "idle", sign: DASH, height: 0.35 },
  kept: { label: "Kept", colour: "good", height: 0.65 },
  slimmed: { label: "Slimmed", colour: "good", sign: "M3.5 4.5L6 7 3.5 9.5m7-5L8 7l2.5 2.5", height: 0.5 },
  restored: { label: "Restored", colour: "good", sign: "M7 10.5v-7M4 6.5l3-3 3 3", height: 0.65 },
  blocked: { label: "Blocked", colour: "busy", sign: "M5.5 4.5v5m3-5v5", ink: ON_YELLOW, height: 1 },
};
export const PIN = { label: "Pinned", colour: "text", sign: "M4.5 8h5M5.7 8V3.5h2.6V8M7 8v3", height: 1 };
export const COPIES = {
  "not needed": { label: "Not needed", colour: "idle-faint", sign: DASH, ink: "#7b8494", height: 0.2 },
  proven: { label: "Proven", colour: "good", sign: TICK, height: 0.4 },
  unchecked: { label: "Not checked", colour: "idle", sign: "M5 5.2a2 2 0 1 1 2 2.3M7 10.3v.1", height: 0.55 },
  "under way": { label: "Uploading", colour: "busy", sign: DOTS, ink: ON_YELLOW, height: 0.7 },
  missing: { label: "No copy", colour: "bad", sign: "M7 3.5v4M7 10.3v.1", height: 1 },
  unproven: { label: "Not proven", colour: "bad", sign: CROSS, height: 1 },
};
export const EVALS = {
  done: { ...COPIES.proven, label: "Done" },
  due: { ...COPIES["under way"], label: "Queued or running" },
  held: { ...STATES.blocked, label: "Held" },
  failed: { ...COPIES.unproven, label: "Failed" },
};

export const marked = (look, text = look.label) =>
  el("span", { class: "marked", title: look.label }, inline(look), text);
