// The trash, and the history of deletions, pins and restores.

import { el } from "../shell/dom.js";
import { bytes, count, moment, sentence } from "../shell/format.js";
import { actionButton } from "./actions.js";

const TRASH_SHOWN = 200;
const VERBS = new Map([
  ["delete", "Deleted"],
  ["slim", "Slimmed"],
  ["purge", "Purged"],
  ["purge dropped", "Purged the dropped files of"],
  ["pin", "Pinned"],
  ["unpin", "Unpinned"],
  ["restore", "Restored"],
  ["release", "Released"],
  ["accept loss", "Accepted the loss of"],
]);

function restorer(view, name) {
  return !view.collection.isOnDisk(name) && actionButton(view, name);
}

function entry(title, about, button) {
  const text = about.filter(Boolean).join(" · ");
  const lines = [el("div", { class: "one-line" }, title), el("div", { class: "muted one-line", title: text }, text)];
  return el("li", {}, el("div", {}, lines), button);
}

function list(title, entries, whenNone) {
  const body = el("ul", { tabindex: 0, "aria-label": title }, entries);
  return [el("h2", {}, title), entries.length ? body : el("p", { class: "muted" }, whenNone)];
}

/** Events, newest first. A restore brings back the last save, so only the last deletion of a name has the button. */
export function history(view) {
  const events = view.collection.events.filter(view.isFound).reverse();
  const entries = events.map((each) => {
    const { event, name, at, size, reasons, by, note, source } = each;
    const isLast = each === events.find((other) => other.event === "delete" && other.name === name);
    const why = Array.isArray(reasons) && reasons.join("; ");
    return entry(
      [el("b", {}, VERBS.get(event) ?? sentence(event)), " ", el("code", {}, name)],
      [moment(at), note, Number.isFinite(size) && bytes(size), why, by && `by ${by}`, source && `from ${source}`],
      isLast && restorer(view, name),
    );
  });
  const whenNone = view.collection.events.length ? "Nothing matches." : "Nothing has been deleted or pinned yet.";
  return list("History", entries, whenNone);
}

export function trash(view) {
  const { report } = view.collection;
  const items = report.trash.filter(view.isFound).sort((one, other) => other.deleted - one.deleted);
  const entries = items
    .slice(0, TRASH_SHOWN)
    .map(({ name, size, deleted, slimmed }) => {
      if (slimmed) {
        const action = view.collection.isSlimmed(name) && actionButton(view, name);
        return entry(el("code", {}, name), [`Slimmed ${moment(deleted)}`, `${bytes(size)} of dropped files`], action);
      }
      const isLast = deleted === items.find((other) => other.name === name && !other.slimmed).deleted;
      const action = isLast ? restorer(view, name) || "Restored" : "An earlier save";
      return entry(el("code", {}, name), [bytes(size), `deleted ${moment(deleted)}`], action);
    });
  const more = items.length - entries.length;
  const empty = "The trash is empty. With undo_window, deleted checkpoints wait here.";
  return [
    list("Trash", entries, report.trash.length ? "Nothing matches." : empty),
    more > 0 && el("p", { class: "muted" }, `And ${count(more)} older ones. Find them by name.`),
  ];
}
