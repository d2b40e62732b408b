// Progress, throughput and the legend.

import { el, facts } from "../shell/dom.js";
import { count, duration, plural } from "../shell/format.js";
import * as ranges from "./ranges.js";
import { NAMES, STATES, mark } from "./states.js";

const BARS = 16;

/** Tiles a second between two moments, from samples of `[seconds, done]`. */
function rate(samples, from, to) {
  const doneAt = (moment) => {
    const after = samples.findIndex(([seconds]) => seconds >= moment);
    if (after <= 0) return samples.at(after)[1];
    const [[start, low], [end, high]] = [samples[after - 1], samples[after]];
    return low + ((high - low) * (moment - start)) / (end - start);
  };
  return Math.max(0, (doneAt(to) - doneAt(from)) / (to - from));
}

/** The mean throughput of the DAG run, on which the ETA is based, and bars that show how it has varied. */
function throughput(samples, elapsed) {
  const mean = elapsed && rate(samples, 0, elapsed);
  if (!mean) return "–";
  const [seconds, unit] = [
    [60, "min"],
    [3600, "h"],
  ].find(([size]) => mean * size >= 1) ?? [86400, "day"];
  const rates = Array.from({ length: BARS }, (_, bar) =>
    rate(samples, (elapsed * bar) / BARS, (elapsed * (bar + 1)) / BARS),
  );
  const bars = rates.map((each) => el("i", { style: { height: `${Math.round((100 * each) / Math.max(...rates))}%` } }));
  const figure = Number((mean * seconds).toFixed(mean * seconds < 10 ? 1 : 0));
  return [`${count(figure)}/${unit}`, samples.length > 3 && el("span", { class: "pace", "aria-hidden": "true" }, bars)];
}

export function summary({ map, counts, total, over }) {
  const elapsed = map.done_over_time.at(-1)[0];
  const title = counts.done === total && total > 1 ? `All ${count(total)}` : `${count(counts.done)} of ${count(total)}`;
  return [
    el(
      "div",
      { id: "headline" },
      el("h1", {}, `${title} ${map.noun}${total === 1 ? "" : "s"} done${over && !map.final ? " when last seen" : ""}`),
      el("code", { class: "muted one-line", title: map.output }, map.output),
    ),
    facts(
      [
        ["Throughput", throughput(map.done_over_time, elapsed)],
        [over ? "Took" : "Elapsed", duration(elapsed)],
        ["ETA", !over && (map.eta_seconds ? duration(map.eta_seconds) : "–")],
        ["Retries", count(map.resubmits)],
      ],
      "figures",
    ),
  ];
}

export function bar({ map, counts, total, asked }) {
  const order = ["done", "failed", ...asked.filter((name) => name !== "done" && name !== "failed")];
  const part = (name) => el("i", { style: { flexGrow: counts[name], background: `var(--${STATES[name].colour})` } });
  const value = {
    "aria-valuenow": counts.done,
    "aria-valuemax": total,
    "aria-label": `Done, of ${plural(total, map.noun)}`,
  };
  return el("div", { role: "progressbar", ...value }, order.filter((name) => counts[name]).map(part));
}

/** Each entry is a button that highlights its tiles; `toggle` gives the attributes for that. */
export function legend({ counts, retried }, toggle) {
  const entry = (key, sign, label, number) =>
    number > 0 &&
    el("button", { class: "quiet marked", ...toggle(key) }, sign, `${label} `, el("b", {}, count(number)));
  return [
    NAMES.map((name) => entry(name, mark(name), STATES[name].label, counts[name])),
    entry("retried", mark("done", true), "Retried", ranges.size(retried)),
  ];
}
