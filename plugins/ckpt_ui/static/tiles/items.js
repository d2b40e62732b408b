// The names and values of a sweep's items, as far as they were published. A campaign of tiles has none.

import { sentence } from "../shell/format.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const WORDS = new Intl.Collator("en", { numeric: true });

/** Numbers come first, by their value. In other text, run9 comes before run10. */
function compare(one, other) {
  const [first, second] = [one, other].map((text) => NUMBER.test(text));
  return first && second ? one - other : second - first || WORDS.compare(one, other);
}

function* rowsOfGrid(fields, { axes, numbers, name_pattern: pattern }) {
  const parts = pattern.split(/\{(\w+)\}/).map((part, index) => (index % 2 ? fields.indexOf(part) : part));
  const strides = axes.map((_, index) => axes.slice(index + 1).reduce((size, axis) => size * axis.length, 1));
  let position = 0;
  for (const [low, high] of numbers) {
    for (let tile = low; tile <= high; tile++, position++) {
      const values = axes.map((axis, index) => axis[Math.floor(position / strides[index]) % axis.length]);
      yield { tile, name: parts.map((part, index) => (index % 2 ? values[part] : part)).join(""), values };
    }
  }
}

export class Items {
  #ranks = new Map();

  /** `version` tells whether what was published has changed since. */
  constructor(noun, { fields = [], rows = {}, grid = null }, version) {
    Object.assign(this, { noun, fields, version, axes: grid?.axes ?? [] });
    this.rows = grid
      ? [...rowsOfGrid(fields, grid)]
      : Object.entries(rows).map(([tile, [name, ...values]]) => ({ tile: Number(tile), name, values }));
    this.byTile = new Map(this.rows.map((row) => [row.tile, row]));
  }

  nameOf(tile) {
    return this.byTile.get(tile)?.name;
  }

  title(tile) {
    return this.nameOf(tile) ?? `${sentence(this.noun)} ${tile}`;
  }

  /** A function from a row to its place among the values of a field, or with -1 among the names. */
  rankBy(field) {
    const textOf = (row) => row.values[field] ?? row.name;
    if (!this.#ranks.has(field)) {
      const sorted = [...new Set(this.rows.map(textOf))].sort(compare);
      this.#ranks.set(field, new Map(sorted.map((text, rank) => [text, rank])));
    }
    const ranks = this.#ranks.get(field);
    return (row) => ranks.get(textOf(row));
  }

  /**
   * A test of rows, which must meet each word of the text. `lr=1e-3`, `lr!=0.1` and `seed>2` compare a field. Any other
   * word is looked for in the name, the values, and what `more` gives for the row.
   */
  filter(text, more) {
    const words = text.toLowerCase().replace(/\s*(!=|[<>]=?|=)\s*/g, "$1").split(/\s+/);
    const tests = words.filter(Boolean).map((word) => {
      const [, name, sign, wanted] = word.match(/^(\w+)(!=|[<>]=?|=)(.*)$/) ?? [];
      const field = this.fields.indexOf(name);
      if (field < 0) return (row) => [row.name, ...row.values, more(row)].join("\n").toLowerCase().includes(word);
      const signs = { "=": [0], "!=": [-1, 1], "<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1] }[sign];
      return (row) => !wanted || signs.includes(Math.sign(compare(row.values[field].toLowerCase(), wanted)));
    });
    return (row) => tests.every((test) => test(row));
  }
}
