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
    for (const button of document.querySelectorAll(".unzoom")) button.hidden = span === DATA.run_time_s;
    this.plots.forEach((plot) => plot.draw());
  },

  unzoom() {
    this.zoom(0, DATA.run_time_s);
  },
};

/** A chart over the job's time. It has `bins`, and `show(bin)` tells what is in one. */
class TimePlot extends Plot {
  constructor(parent, name, frame) {
    super(parent, name, frame);
    TIME.plots.push(this);
    this.node.classList.add("zooms");
    this.node.addEventListener("dblclick", () => TIME.unzoom());
    this.node.addEventListener("pointercancel", () => (this.dragged = undefined));
    this.node.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || event.pointerType === "touch") return;
      [this.dragged] = this.place(event);
      this.node.setPointerCapture(event.pointerId);
    });
    this.node.addEventListener("pointerup", (event) => {
      const [from, [to]] = [this.dragged, this.place(event)];
      this.dragged = undefined;
      if (Math.abs(to - from) > 5) TIME.zoom(this.time(Math.min(from, to)), this.time(Math.max(from, to)));
    });
  }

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

  point(x) {
    if (Math.abs(x - this.dragged) > 5) {
      this.hide();
      this.mark(Math.min(x, this.dragged), Math.max(x, this.dragged));
    } else {
      this.visit(this.bins.at(this.time(x)));
    }
  }

  step(dx) {
    const from = this.bins.at(clamp(TIME.cursor, TIME.from, TIME.until));
    const bin = clamp(from + (this.marker.hidden ? 0 : dx), 0, this.bins.length - 1);
    const shift = this.bins.middle(bin) - clamp(this.bins.middle(bin), TIME.from, TIME.until);
    if (shift) TIME.zoom(TIME.from + shift, TIME.until + shift);
    this.visit(bin);
  }

  visit(bin) {
    TIME.cursor = this.bins.middle(bin);
    for (const plot of TIME.plots) plot.mark(this.x(this.bins.start(bin)), this.x(this.bins.start(bin + 1)));
    this.show(bin);
  }

  hide() {
    super.hide();
    for (const plot of TIME.plots) plot.marker.hidden = true;
  }

  press(key, far) {
    const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[key];
    if (!factor) return super.press(key, far);
    const reach = Math.min(((TIME.until - TIME.from) * factor) / 2, DATA.run_time_s);
    TIME.zoom(TIME.cursor - reach, TIME.cursor + reach);
    return true;
  }
}
