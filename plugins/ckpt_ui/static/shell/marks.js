// Draw a state as a small square. A state's `look` has a `colour`, and may have a `sign`, which is a path in a box
// of 14 by 14 that is drawn in the colour `ink`.

import { el } from "./dom.js";
import { colour } from "./theme.js";

/** The square on a canvas. Its context stays scaled to the box of 14 by 14, so that the caller can draw more. */
export function square(look, pixels) {
  const canvas = el("canvas", { width: pixels, height: pixels });
  const pen = canvas.getContext("2d");
  pen.scale(pixels / 14, pixels / 14);
  pen.roundRect(0, 0, 14, 14, 2);
  pen.clip();
  pen.fillStyle = colour(look.colour);
  pen.fillRect(0, 0, 14, 14);
  Object.assign(pen, { lineWidth: 1.5, lineCap: "round", lineJoin: "round", strokeStyle: look.ink ?? colour("page") });
  if (look.sign) pen.stroke(new Path2D(look.sign));
  return canvas;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** The square as an inline element. It follows the theme by itself, and is cheap enough for each row of a table. */
export function inline(look) {
  const stroke = { stroke: look.ink ?? "var(--page)", "stroke-width": 1.5, "stroke-linecap": "round" };
  return svg(
    "svg",
    { class: "mark", viewBox: "0 0 14 14", "aria-hidden": "true" },
    svg("rect", { width: 14, height: 14, rx: 2, fill: `var(--${look.colour})` }),
    svg("path", { d: look.sign ?? "", fill: "none", "stroke-linejoin": "round", ...stroke }),
  );
}
