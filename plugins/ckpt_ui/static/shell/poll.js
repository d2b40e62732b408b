// Refresh a page regularly while it is visible.

import "./theme.js";
import { fill, notice } from "./dom.js";

const RETRY_SECONDS = 5;

/**
 * Pass what `load` gives to `show`, which returns the seconds until the next time. A failure goes in the element
 * `trouble`, and leaves the rest of the page as it was. Returns a function that refreshes at once.
 */
export function poll(load, show, trouble) {
  let timer;
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    let seconds = RETRY_SECONDS;
    clearTimeout(timer);
    try {
      const answer = await load();
      if (turn !== latest) return;
      seconds = show(answer);
      fill(trouble);
    } catch (error) {
      if (turn !== latest) return;
      fill(trouble, notice("error", error.message, " This tab keeps trying."));
    }
    document.body.removeAttribute("aria-busy");
    timer = setTimeout(() => document.hidden || refresh(), seconds * 1000);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
  return refresh;
}
