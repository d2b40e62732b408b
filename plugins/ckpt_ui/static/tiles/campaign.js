// The tile states that a task published, unpacked to one byte for each tile, in the order of the campaign's tiles.

import * as ranges from "./ranges.js";
import { NAMES, OPEN } from "./states.js";

export const STATE_BITS = 15;
export const RETRIED = 16;
export const DIMMED = 32;

const ELSEWHERE = ["done_elsewhere", "missing_elsewhere"];

/** The last index whose value is at most `wanted`, or -1. */
function floorIndex(sorted, wanted) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= wanted) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export class Campaign {
  #lows = [];
  #offsets = [];
  #causeAt;

  /** Once the task is `over`, nothing updates the tiles that had not ended, so they count as "unfinished". */
  constructor(map, over) {
    Object.assign(this, { map, over, counts: {}, spans: {} });
    for (const name of NAMES) {
      this.counts[name] = map.counts[name] ?? 0;
      this.spans[name] = ranges.parse(map.states[name]);
    }
    if (over) {
      this.spans.unfinished = ranges.union(OPEN.map((name) => this.spans[name]));
      for (const name of OPEN) {
        this.counts.unfinished += this.counts[name];
        [this.counts[name], this.spans[name]] = [0, []];
      }
    }
    this.causes = map.causes.map((cause) => {
      const [failed, retrying, recovered] = [cause.failed, cause.retrying, cause.recovered].map(ranges.parse);
      const error = cause.error ?? cause.last_line;
      const all = ranges.union([failed, retrying, recovered]);
      return { ...cause, error, key: `${cause.cause}\n${error}`, failed, retrying, recovered, all };
    });
    this.retried = this.causes.flatMap((cause) => [...cause.retrying, ...cause.recovered]);
    this.asked = NAMES.filter((name) => !ELSEWHERE.includes(name));
    this.total = this.#sum(this.asked);
    this.length = 0;
    this.all = ranges.union(Object.values(this.spans));
    for (const [low, high] of this.all) {
      this.#lows.push(low);
      this.#offsets.push(this.length);
      this.length += high - low + 1;
    }
    this.isCut = this.length < this.#sum(NAMES);
    const side = Math.round(Math.cbrt(this.length));
    this.isSweep = map.noun === "item";
    this.side = !this.isSweep && side > 1 && side ** 3 === this.length && this.all.length === 1 ? side : null;
    this.cells = new Uint8Array(this.length);
    NAMES.forEach((name, code) => this.#change(this.spans[name], () => code));
    this.#change(this.retried, (cell) => cell | RETRIED);
    this.#causeAt = new Uint16Array(this.length);
    this.causes.forEach(({ all }, index) => this.#change(all, () => index + 1, this.#causeAt));
  }

  #sum(names) {
    return names.reduce((sum, name) => sum + this.counts[name], 0);
  }

  #change(spans, change, cells = this.cells) {
    for (const [low, high] of spans) {
      const start = this.indexOf(low);
      for (let index = start; index <= start + high - low; index++) cells[index] = change(cells[index]);
    }
  }

  /** Dim all tiles but these. With null, no tile is dimmed. */
  highlight(spans) {
    this.#change(this.all, (cell) => (spans ? cell | DIMMED : cell & ~DIMMED));
    this.#change(spans ?? [], (cell) => cell & ~DIMMED);
  }

  indexOf(tile) {
    const span = floorIndex(this.#lows, tile);
    return span >= 0 && tile <= this.all[span][1] ? this.#offsets[span] + tile - this.#lows[span] : -1;
  }

  tileAt(index) {
    const span = floorIndex(this.#offsets, index);
    return this.#lows[span] + index - this.#offsets[span];
  }

  stateOf(tile) {
    return NAMES[this.cells[this.indexOf(tile)] & STATE_BITS];
  }

  causeOf(tile) {
    return this.causes[this.#causeAt[this.indexOf(tile)] - 1];
  }

  isDimmed(tile) {
    return Boolean(this.cells[this.indexOf(tile)] & DIMMED);
  }

  hasFailed(index) {
    return NAMES[this.cells[index] & STATE_BITS] === "failed";
  }

  /** The nearest failed tile after `index`, or before it if `step` is -1, wrapping around. -1 if none has failed. */
  nextFailed(index, step) {
    for (let away = 1; away <= this.length; away++) {
      const other = (index + step * away + 2 * this.length) % this.length;
      if (this.hasFailed(other)) return other;
    }
    return -1;
  }
}
