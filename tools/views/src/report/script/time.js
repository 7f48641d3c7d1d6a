// The time axis that the account, the heat map and the tracks share, with its zoom and its cursor.

const TIME = {
  from: 0,
  until: DATA.run_time_s,
  cursor: 0,
  plots: [],

  zoom(from, until) {
    const span = clamp(until - from, Math.min(0.1, DATA.run_time_s), DATA.run_time_s);
    this.from = clamp((from + until - span) / 2, 0, DATA.run_time_s - span);
    this.until = this.from + span;
    this.redraw();
  },

  unzoom() {
    this.plots.forEach((plot) => plot.unzoom());
    this.zoom(0, DATA.run_time_s);
  },

  redraw() {
    const isZoomed = this.until - this.from < DATA.run_time_s * 0.999999 || this.plots.some((plot) => plot.isZoomed());
    document.querySelector(".unzoom").hidden = !isZoomed;
    this.plots.forEach((plot) => plot.draw());
  },
};

// The keys that zoom need no click first. The arrow keys do, since they also scroll the page.
addEventListener("keydown", (event) => {
  if (event.defaultPrevented || !isPlainKey(event) || event.target.matches?.("[type=search], [type=number]")) return;
  const plot = TIME.plots.find((of) => of.pointer);
  if (!plot?.zoomBy(event.key)) return;
  plot.point(...plot.pointer);
  event.preventDefault();
});

/** A chart over the job's time. It has `bins`, and `show(bin)` tells what is in one. */
class TimePlot extends Plot {
  constructor(parent, name, frame) {
    super(parent, name, frame);
    TIME.plots.push(this);
    this.node.classList.add("zooms");
    this.node.addEventListener("dblclick", () => TIME.unzoom());
    this.node.addEventListener("pointercancel", () => (this.dragged = undefined));
    this.node.addEventListener("pointermove", (event) => (this.pointer = this.place(event)));
    this.node.addEventListener("pointerleave", () => (this.pointer = undefined));
    this.node.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || event.pointerType === "touch") return;
      this.dragged = this.place(event);
      this.node.setPointerCapture(event.pointerId);
    });
    this.node.addEventListener("pointerup", (event) => {
      const area = this.dragged && this.selection(...this.place(event));
      this.dragged = undefined;
      if (area) this.select(area);
    });
  }

  /** The sides of what has been dragged over, as far as that is more than a slip. */
  selection(x) {
    const [from] = this.dragged;
    return Math.abs(x - from) > 5 ? { left: Math.min(from, x), right: Math.max(from, x) } : undefined;
  }

  select({ left, right }) {
    if (right) TIME.zoom(this.time(left), this.time(right));
  }

  /** A chart that zooms in more than time says so, and undoes it. */
  isZoomed() {
    return false;
  }

  unzoom() {}

  /** Room for the heat map's sums by rank, which all leave so that their axes line up. */
  rightMargin() {
    return DATA.heat && DATA.ranks > 1 ? clamp(this.width / 11, 36, 96) : 12;
  }

  x(time) {
    const share = (time - TIME.from) / (TIME.until - TIME.from);
    return this.left + clamp(share, 0, 1) * (this.right - this.left);
  }

  time(x) {
    return TIME.from + clamp((x - this.left) / (this.right - this.left), 0, 1) * (TIME.until - TIME.from);
  }

  /** Calls `visit(bin, left, right)` for each of the bins in view. */
  eachVisible(bins, visit) {
    for (let bin = bins.at(TIME.from), last = bins.at(TIME.until); bin <= last; bin++) {
      visit(bin, this.x(bins.start(bin)), this.x(bins.start(bin + 1)));
    }
  }

  timeAxis(labelled) {
    const ticks = Math.max(2, (this.right - this.left) / 80);
    const step = timeStep((TIME.until - TIME.from) / ticks, DATA.run_time_s);
    const shapes = [];
    for (let tick = Math.ceil(TIME.from / step); tick * step <= TIME.until; tick++) {
      const x = this.x(tick * step);
      shapes.push(svg("path", { class: "grid", d: `M${x} ${this.top}V${this.bottom + (labelled ? 4 : 0)}` }));
      if (labelled) shapes.push(this.bottomLabel(x, moment(tick * step, step, DATA.run_time_s)));
    }
    return shapes;
  }

  point(x, y) {
    const area = this.dragged && this.selection(x, y);
    if (area) {
      this.hide();
      this.mark(area.left ?? this.left, area.right ?? this.right, area.top, area.bottom);
    } else {
      this.visit(this.bins.at(this.time(x)));
      TIME.cursor = this.time(x);
    }
  }

  step(dx) {
    const from = this.bins.at(clamp(TIME.cursor, TIME.from, TIME.until));
    this.goTo(clamp(from + (this.marker.hidden ? 0 : dx), 0, this.bins.length - 1));
  }

  /** Brings a bin into view, and shows it. */
  goTo(bin) {
    const shift = this.bins.middle(bin) - clamp(this.bins.middle(bin), TIME.from, TIME.until);
    if (shift) TIME.zoom(TIME.from + shift, TIME.until + shift);
    this.visit(bin);
  }

  /** Shows a bin's tooltip: these `rows`, and then what was going on. */
  tellOf(bin, rows, lead = "") {
    const { bins } = this;
    this.tell(this.x(bins.middle(bin)), lead + bins.label(bin), rows, goingOn(bins.start(bin), bins.start(bin + 1)));
  }

  visit(bin) {
    TIME.cursor = this.bins.middle(bin);
    for (const plot of TIME.plots) {
      plot.tip.replaceChildren();
      plot.mark(this.x(this.bins.start(bin)), this.x(this.bins.start(bin + 1)));
    }
    this.show(bin);
  }

  hide() {
    super.hide();
    for (const plot of TIME.plots) plot.marker.hidden = true;
  }

  press(key, far) {
    return this.zoomBy(key) || super.press(key, far);
  }

  /** Acts on a key that zooms, and says whether it was one. The moment at the cursor keeps its place. */
  zoomBy(key) {
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[key];
    const at = clamp(TIME.cursor, TIME.from, TIME.until);
    if (key === "0") TIME.unzoom();
    if (factor) TIME.zoom(at - (at - TIME.from) * factor, at + (TIME.until - at) * factor);
    return key === "0" || factor !== undefined;
  }
}
