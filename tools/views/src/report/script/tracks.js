// A track: lines of one unit over the job's time.

class Track extends TimePlot {
  constructor(parent, { title, unit, bins, lines }, isLast) {
    const section = parent.appendChild(html("div", { class: "track" }));
    section.append(html("div", { class: "heading" }, html("h3", {}, title), legend(lines)));
    super(section, `${title} over time`, { height: 76, bottom: isLast ? 24 : 8 });
    Object.assign(this, { unit: UNITS[unit], bins: new Bins(bins), isLast });
    this.lines = lines.map((line) => ({ ...line, values: unpack(line.values), covered: line.covered && unpack(line.covered) }));
  }

  paint() {
    const inView = ({ values }) => values.subarray(this.bins.at(TIME.from), this.bins.at(TIME.until) + 1);
    const { y, shapes } = this.valueAxis(this.unit, greatest(this.lines.map(inView).map(greatest)));
    const lines = this.lines.flatMap(({ values, colour, covered }, place) => {
      if (covered) return [svg("path", { class: `cells samples ${colour}`, d: this.samples(values, covered, y, place) })];
      const runs = this.runs(values, y);
      const area = runs.map(({ x, d }) => `M${x} ${this.bottom}${d}V${this.bottom}z`).join("");
      const line = runs.map(({ x, first, d }) => `M${x} ${first}${d}`).join("");
      return [svg("path", { class: `area ${colour}`, d: area }), svg("path", { class: `line ${colour}`, d: line })];
    });
    return [...this.timeAxis(this.isLast), ...shapes, ...lines];
  }

  /** A column for each bin with samples, as wide as the time that those cover. Lines stand side by side. */
  samples(values, covered, y, place) {
    let d = "";
    this.eachVisible(this.bins, (bin, left, right) => {
      if (Number.isNaN(values[bin])) return;
      const width = Math.max(1, (right - left) * Math.min(covered[bin], 1 / this.lines.length));
      const from = (left + right - width * this.lines.length) / 2 + width * place;
      d += box(from, from + width, Math.min(y(values[bin]), this.bottom - 1), this.bottom);
    });
    return d;
  }

  /**
   * The steps of each stretch that has values. Where bins are narrower than a pixel, it spans their
   * lowest and their highest, so that a short stall or burst of a long job still shows.
   */
  runs(values, y) {
    const runs = [];
    let [run, drawn, low, high] = [undefined, 0, Infinity, -Infinity];
    this.eachVisible(this.bins, (bin, left, right) => {
      if (Number.isNaN(values[bin])) return void (run = undefined);
      const height = y(values[bin]);
      if (!run) runs.push((run = { x: (drawn = left), first: height, d: "" }));
      [low, high] = [Math.min(low, height), Math.max(high, height)];
      if (right - drawn < 1 && right < this.right && !Number.isNaN(values[bin + 1])) return;
      const span = low < high ? `V${low.toFixed(1)}V${high.toFixed(1)}` : "";
      run.d += `${span}V${height.toFixed(1)}H${right.toFixed(1)}`;
      [drawn, low, high] = [right, Infinity, -Infinity];
    });
    return runs;
  }

  show(bin) {
    const row = ({ label, colour, values }) => {
      return { label, colour, value: Number.isNaN(values[bin]) ? "not sampled" : this.unit.show(values[bin]) };
    };
    this.tellOf(bin, this.lines.map(row));
  }
}
