// The rank-by-time heat map, with its sums by time above it and its sums by rank beside it.

const SHADES = 8;
const MEASURES = [
  { label: "Read + written", of: ["read", "written"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Read", of: ["read"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Written", of: ["written"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Time in calls", of: ["busy"], amount: UNITS.seconds, rate: UNITS.share },
];

class HeatMap extends TimePlot {
  constructor(parent, heat) {
    const controls = parent.appendChild(html("div", { class: "controls" }));
    const rows = Math.ceil(DATA.ranks / heat.ranks_per_row);
    const height = rows === 1 ? 40 : clamp(rows * 22, 66, Math.max(rows, 220));
    super(parent, "Heat map of ranks by time", { height, top: rows === 1 ? 8 : 54, bottom: 24 });
    Object.assign(this, { rows, row: 0, perRow: heat.ranks_per_row, bins: new Bins(heat.bins) });
    this.scale = html("span", { class: "scale" });

    const measures = MEASURES.filter(({ of }) => heat.maps.some((map) => of.some((key) => map[key])));
    let [map, measure] = [heat.maps[0], measures[0]];
    const change = (choose) => (index) => {
      choose(index);
      this.load(map, measure);
      this.draw();
    };
    controls.append(
      choice("Layer of the heat map", heat.maps.map((of) => of.layer), change((at) => (map = heat.maps[at]))),
      choice("Measure", measures.map((of) => of.label), change((at) => (measure = measures[at]))),
      this.scale,
    );
    this.load(map, measure);
  }

  ranksIn(row) {
    return Math.min(this.perRow, DATA.ranks - row * this.perRow);
  }

  y(row) {
    return this.top + ((this.bottom - this.top) * row) / this.rows;
  }

  load(map, measure) {
    const columns = this.bins.length;
    this.measure = measure;
    this.cells = new Float64Array(this.rows * columns);
    for (const key of measure.of) unpack(map[key] ?? "").forEach((value, at) => (this.cells[at] += value));
    [this.byRow, this.byBin] = [new Float64Array(this.rows), new Float64Array(columns)];
    // Rows and bins at the edges differ in size from the rest, so the shades go by rates.
    const rates = this.cells.map((amount, at) => {
      const [row, bin] = [Math.floor(at / columns), at % columns];
      this.byRow[row] += amount;
      this.byBin[bin] += amount;
      return amount / this.ranksIn(row) / this.bins.seconds(bin);
    });
    const most = greatest(rates);
    const least = clamp(rates.reduce((low, rate) => (rate && rate < low ? rate : low), most), most / 1e4, most / 10);
    const shade = (rate) => clamp(Math.ceil((SHADES * Math.log(rate / least)) / Math.log(most / least)), 1, SHADES);
    this.shades = rates.map((rate) => (rate ? shade(rate) : 0));

    const each = DATA.ranks > 1 ? " a rank" : "";
    const ramp = Array.from({ length: SHADES }, (_, at) => swatch(`shade${at + 1}`));
    const scale = [measure.rate.show(least), html("span", {}, ...ramp), measure.rate.show(most) + each];
    this.scale.replaceChildren(...(most ? scale : ["None in this layer"]));
  }

  paint() {
    const field = svg("path", { class: "field", d: box(this.left, this.right, this.top, this.bottom) });
    const margins = this.rows > 1 ? this.margins() : [];
    return [field, ...this.timeAxis(true), ...this.rankAxis(), ...this.shadedCells(), ...margins];
  }

  /** One path per shade, in which like neighbours are one rectangle. The strongest lies on top. */
  shadedCells() {
    const paths = Array(SHADES + 1).fill("");
    for (let row = 0; row < this.rows; row++) {
      let [shade, from] = [0, this.left];
      const close = (x) => {
        if (shade && x > from) paths[shade] += box(from, Math.max(x, from + 1), this.y(row), this.y(row + 1));
      };
      this.eachVisible(this.bins, (bin, left) => {
        const next = this.shades[row * this.bins.length + bin];
        if (next === shade) return;
        close(left);
        [shade, from] = [next, left];
      });
      close(this.right);
    }
    return paths.slice(1).map((d, at) => svg("path", { class: `cells shade${at + 1}`, d }));
  }

  rankAxis() {
    const step = Math.max(1, roundUp((DATA.ranks * 20) / (this.bottom - this.top)));
    const shapes = [];
    for (let rank = 0; rank < DATA.ranks; rank += step) {
      shapes.push(this.leftLabel(this.y((rank + 0.5) / this.perRow), rank ? count(rank) : "rank 0"));
    }
    return shapes;
  }

  margins() {
    const rates = this.byBin.map((amount, bin) => amount / this.bins.seconds(bin));
    const means = this.byRow.map((amount, row) => amount / this.ranksIn(row));
    const [highest, widest] = [greatest(rates), greatest(means)];
    if (!highest) return [];
    const [floor, wall] = [this.top - 5, this.right + 5];
    let d = "";
    this.eachVisible(this.bins, (bin, left, right) => {
      d += box(left, right - (right - left > 6), floor - (42 * rates[bin]) / highest, floor);
    });
    means.forEach((mean, row) => {
      const [top, bottom] = [this.y(row), this.y(row + 1)];
      d += box(wall, wall + ((this.width - wall) * mean) / widest, top, bottom - (bottom - top > 6));
    });
    return [svg("path", { class: "cells margin", d }), this.leftLabel(floor - 7, "all ranks"), svg("text", { x: wall, y: floor - 3 }, "in all")];
  }

  point(x, y) {
    this.row = clamp(Math.floor((this.rows * (y - this.top)) / (this.bottom - this.top)), 0, this.rows - 1);
    super.point(x);
  }

  step(dx, dy) {
    if (!this.marker.hidden) this.row = clamp(this.row + dy, 0, this.rows - 1);
    super.step(dx);
  }

  show(bin) {
    const { row, bins, measure } = this;
    const [first, ranks] = [row * this.perRow, this.ranksIn(row)];
    const who = ranks === 1 ? `Rank ${count(first)}` : `Ranks ${count(first)}–${count(first + ranks - 1)}`;
    const rows = [
      [measure.label, this.cells[row * bins.length + bin]],
      [`${who}, whole run`, this.byRow[row]],
      ...(this.rows > 1 ? [["All ranks, this interval", this.byBin[bin]]] : []),
    ];
    this.mark(this.x(bins.start(bin)), this.x(bins.start(bin + 1)), this.y(row), this.y(row + 1));
    const shown = rows.map(([label, amount]) => ({ label, value: measure.amount.show(amount) }));
    this.tell(this.x(bins.middle(bin)), `${who}, ${bins.label(bin)}`, shown);
  }
}
