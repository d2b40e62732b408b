// Build elements. Strings only ever become text nodes, so nothing that a job wrote can be markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `on…` attributes are listeners and `style` is an object. False or null attributes and children are left out. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** A name or a path that loses its start if it is too long, since its end says more. */
export const tailOf = (text) => el("span", { class: "one-line tail" }, el("bdi", { dir: "ltr" }, text));

export const byId = (id) => document.getElementById(id);

/**
 * Replace a parent's children. Unchanged children stay, with their listeners, so that a refresh does not clear the
 * user's text selection. The focus moves to the new element that has the same `data-key`.
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const fresh = [...el("div", {}, children).childNodes];
  const old = [...parent.childNodes];
  fresh.forEach((node, index) => {
    if (!old[index]) parent.append(node);
    else if (!old[index].isEqualNode(node)) old[index].replaceWith(node);
  });
  for (const node of old.slice(fresh.length)) node.remove();
  if (focused) parent.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

/** `kind` is "info", "warning" or "error". */
export function notice(kind, ...children) {
  return el("p", { class: `notice ${kind}` }, children);
}

export function emptyState(title, ...children) {
  return el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, children));
}

/** A definition list of `[term, value]` pairs. Pairs with no value are left out. */
export function facts(pairs, className = "facts") {
  const rows = pairs.filter(([, value]) => value);
  return el(
    "dl",
    { class: className },
    rows.map(([term, value]) => el("div", {}, el("dt", {}, term), el("dd", {}, value))),
  );
}
