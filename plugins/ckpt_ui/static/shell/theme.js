// Follow Airflow's theme, which is a class on the page around our frame. On its own, a page follows the system.

const root = document.documentElement;
const outer = window.frameElement?.ownerDocument;
const system = matchMedia("(prefers-color-scheme: dark)");

function follow() {
  root.classList.toggle("dark", outer ? outer.documentElement.classList.contains("dark") : system.matches);
  dispatchEvent(new Event("themechange"));
}

/** The current value of a colour of the style sheets, for a canvas. Draw again on the window's `themechange`. */
export function colour(name) {
  return getComputedStyle(root).getPropertyValue(`--${name}`).trim();
}

if (outer) {
  const observer = new MutationObserver(follow);
  observer.observe(outer.documentElement, { attributeFilter: ["class"] });
  addEventListener("pagehide", () => observer.disconnect());
  root.classList.add("framed");
}
system.addEventListener("change", follow);
follow();
