// Where each cell goes. A cube has a panel for each slice; any other campaign is one panel of numbered rows.

export const MARGIN = 4;
const LEAST_FOR_GAPS = 5;
const LARGEST_CELL = 40;
const ZOOM_FACTOR = 1.5;
const CAPTION = 16;
const GAP = 10;
const ROW_LENGTHS = [1, 2, 5, 10, 20, 25, 30, 40, 50, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 600, 800, 1000];

export class Layout {
  /** `side` is the tiles along a cube's side, or null. `gutter` is the width that the row numbers need. */
  constructor({ length, side, gutter, width }, cell) {
    Object.assign(this, { length, side, cell });
    this.gap = cell < LEAST_FOR_GAPS ? 0 : cell < 20 ? 1 : 2;
    this.left = MARGIN + (side ? 0 : gutter);
    this.caption = side ? CAPTION : 0;
    const room = width - this.left - MARGIN;
    this.columns = side ?? ROW_LENGTHS.findLast((each) => each * cell <= room) ?? 1;
    this.rows = side ?? Math.ceil(length / this.columns);
    this.perPanel = this.columns * this.rows;
    this.panels = side ?? 1;
    this.pitchX = Math.max(this.columns * cell, side ? 36 : 0) + GAP;
    this.pitchY = this.caption + this.rows * cell + GAP / 2;
    const most = Math.max(1, Math.floor((room + GAP) / this.pitchX));
    const down = Math.ceil(this.panels / most);
    this.across = Math.ceil(this.panels / down);
    this.height = down * this.pitchY + 2 * MARGIN;
    this.fitsWidth = this.columns * cell <= room;
  }

  /** Take the largest cell size at which everything fits, and enlarge it by `zoom` steps. */
  static fitting(frame, zoom) {
    const sizes = Array.from({ length: LARGEST_CELL }, (_, index) => new Layout(frame, index + 1));
    const usable = sizes.filter((each) => each.fitsWidth || each.cell === 1);
    const whole = usable.findLast((each) => each.height <= frame.height)?.cell ?? 1;
    const cell = Math.min(usable.length, Math.max(1, Math.round(whole * ZOOM_FACTOR ** zoom)));
    return Object.assign(usable[cell - 1], { canGrow: cell < usable.length, canShrink: cell > 1 });
  }

  origin(panel) {
    const [across, down] = [panel % this.across, Math.floor(panel / this.across)];
    return { x: this.left + across * this.pitchX, y: MARGIN + this.caption + down * this.pitchY };
  }

  place(index) {
    const { x, y } = this.origin(Math.floor(index / this.perPanel));
    const within = index % this.perPanel;
    return { x: x + (within % this.columns) * this.cell, y: y + Math.floor(within / this.columns) * this.cell };
  }

  /** The cell under a point, or -1. */
  indexAt(x, y) {
    const [across, down] = [Math.floor((x - this.left) / this.pitchX), Math.floor((y - MARGIN) / this.pitchY)];
    if (across < 0 || across >= this.across || down < 0) return -1;
    const panel = down * this.across + across;
    const origin = this.origin(panel);
    const [column, row] = [Math.floor((x - origin.x) / this.cell), Math.floor((y - origin.y) / this.cell)];
    const index = panel * this.perPanel + row * this.columns + column;
    return column < this.columns && row >= 0 && row < this.rows && index < this.length ? index : -1;
  }

  /** The rows that show between two heights: where each begins, and its cells. */
  *rowsBetween(top, bottom) {
    for (let panel = 0; panel < this.panels; panel++) {
      const { x, y } = this.origin(panel);
      const last = Math.min(this.rows, Math.ceil((bottom + this.caption - y) / this.cell));
      for (let row = Math.max(0, Math.floor((top - y) / this.cell)); row < last; row++) {
        const start = panel * this.perPanel + row * this.columns;
        yield { panel, row, x, y: y + row * this.cell, start, end: Math.min(start + this.columns, this.length) };
      }
    }
  }
}
