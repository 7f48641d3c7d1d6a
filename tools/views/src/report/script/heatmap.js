// The rank-by-time heat map, with its sums by time above it and each rank's whole run beside it.
//
// The data has a row for each rank, or for several. Where rows are too many to see, a band of them
// is drawn as one. Either way a cell is that of the rank with the most, which the tooltip names.

const SHADES = 8;
const THINNEST_BAND = 2;
const MEASURES = [
  { label: "Read + written", key: "moved", of: ["read", "written"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Read", key: "read", of: ["read"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Written", key: "written", of: ["written"], amount: UNITS.bytes, rate: UNITS.bytes_per_second },
  { label: "Time in calls", key: "busy", of: ["busy"], amount: UNITS.seconds, rate: UNITS.share },
];

class HeatMap extends TimePlot {
  constructor(parent, heat) {
    const controls = parent.appendChild(html("div", { class: "controls" }));
    const rows = Math.ceil(DATA.ranks / heat.ranks_per_row);
    const height = rows === 1 ? 40 : clamp(rows * 22, 66, 256);
    super(parent, "Heat map of ranks by time", { height, top: rows === 1 ? 8 : 54, bottom: 24 });
    Object.assign(this, { rows, first: 0, end: rows, band: 0, perRow: heat.ranks_per_row, bins: new Bins(heat.bins) });
    this.scale = html("span", { class: "scale" });

    const measures = MEASURES.filter(({ of }) => heat.maps.some((map) => of.some((key) => map[key])));
    const opening = heat.opens_with_time ? measures.length - 1 : 0;
    let [map, measure] = [heat.maps[0], measures[opening]];
    const change = (choose) => (index) => {
      choose(index);
      this.load(map, measure);
      this.draw();
    };
    controls.append(
      choice("Layer of the heat map", heat.maps.map((of) => of.layer), change((at) => (map = heat.maps[at]))),
      choice("Measure", measures.map((of) => of.label), change((at) => (measure = measures[at])), opening),
      DATA.ranks > 16 ? this.finder() : "",
      this.scale,
    );
    this.load(map, measure);
  }

  /** A field that takes a rank's number, and zooms in on its row. */
  finder() {
    const attributes = { type: "number", min: 0, max: DATA.ranks - 1, placeholder: "Go to rank", "aria-label": "Go to rank" };
    const input = html("input", attributes);
    input.addEventListener("input", () => {
      this.sought = input.value && input.validity.valid ? input.valueAsNumber : undefined;
      if (this.sought === undefined) return;
      const row = Math.floor(this.sought / this.perRow);
      this.zoomRows(row - 8, row + 8);
      this.band = row - this.first;
      const cells = this.cells.subarray(row * this.stride, (row + 1) * this.stride - 1);
      this.goTo(cells.indexOf(greatest(cells)));
    });
    return input;
  }

  /** A row has a cell for each bin, and then one for the whole run. */
  load(map, measure) {
    const stride = this.bins.length + 1;
    const [cells, places] = [Float32Array, Uint32Array].map((kind) => new kind(this.rows * stride));
    const sums = new Float64Array(this.bins.length);
    for (const grid of map[measure.key] ? [map[measure.key]] : measure.of.flatMap((key) => map[key] ?? [])) {
      const place = (at) => grid.rows[Math.floor(at / stride)] * stride + (at % stride);
      unpack(grid.cells).forEach((value, at) => (cells[place(at)] += value));
      unpack(grid.places ?? "").forEach((value, at) => (places[place(at)] = value));
      unpack(grid.sums).forEach((value, bin) => (sums[bin] += value));
    }
    const grids = measure.of.flatMap((key) => map[key] ?? []);
    this.wholes = grids.every((grid) => grid.wholes) ? grids.map((grid) => unpack(grid.wholes)) : undefined;
    // The first and the last bin differ in width from the rest, so the shades go by rates.
    const widths = Array.from(sums, (_, bin) => this.bins.seconds(bin));
    const rate = (at) => cells[at] / (widths[at % stride] ?? Infinity);
    let [least, most] = [Infinity, 0];
    for (let at = 0; at < cells.length; at++) {
      if (rate(at)) [least, most] = [Math.min(least, rate(at)), Math.max(most, rate(at))];
    }
    least = clamp(least, most / 1e4, most / 10);
    const shade = (at) => cells[at] && clamp(Math.ceil((SHADES * Math.log(rate(at) / least)) / Math.log(most / least)), 1, SHADES);
    Object.assign(this, { measure, stride, cells, places, sums, shade, banded: undefined });

    const each = DATA.ranks > 1 ? " a rank" : "";
    const ramp = Array.from({ length: SHADES }, (_, at) => swatch(`shade${at + 1}`));
    const scale = [measure.rate.show(least), html("span", {}, ...ramp), measure.rate.show(most) + each];
    this.scale.replaceChildren(...(most ? scale : ["None in this layer"]));
  }

  /** The rows in view as bands. `highest` has, for each cell of each band, that of the data which it shows. */
  bands() {
    if (this.banded) return this.banded;
    const { first, end, stride, cells } = this;
    const each = Math.ceil(((end - first) * THINNEST_BAND) / (this.bottom - this.top));
    const length = Math.ceil((end - first) / each);
    const highest = new Uint32Array(length * stride);
    for (let row = first; row < end; row++) {
      const [band, starts] = [Math.floor((row - first) / each), (row - first) % each === 0];
      for (let from = row * stride, to = band * stride; from < (row + 1) * stride; from++, to++) {
        if (starts || cells[from] > cells[highest[to]]) highest[to] = from;
      }
    }
    return (this.banded = { each, length, highest });
  }

  /** The top of a row. */
  y(row) {
    return this.top + ((this.bottom - this.top) * (Math.min(row, this.end) - this.first)) / (this.end - this.first);
  }

  rowAt(y) {
    return this.first + (this.end - this.first) * clamp((y - this.top) / (this.bottom - this.top), 0, 1);
  }

  edges(band) {
    return [band, band + 1].map((at) => this.y(this.first + at * this.bands().each));
  }

  zoomRows(first, end) {
    const span = clamp(Math.round(end - first), Math.min(4, this.rows), this.rows);
    this.first = clamp(Math.round((first + end - span) / 2), 0, this.rows - span);
    Object.assign(this, { end: this.first + span, banded: undefined });
    TIME.redraw();
  }

  isZoomed() {
    return this.end - this.first < this.rows;
  }

  unzoom() {
    Object.assign(this, { first: 0, end: this.rows, banded: undefined });
  }

  paint() {
    const field = svg("path", { class: "field", d: box(this.left, this.right, this.top, this.bottom) });
    const margins = this.rows > 1 ? this.margins() : [];
    return [field, ...this.timeAxis(true), ...this.rankAxis(), ...this.shadedCells(), ...margins];
  }

  /** One path per shade, in which like neighbours are one rectangle. The strongest lies on top. */
  shadedCells() {
    const paths = Array(SHADES + 1).fill("");
    const { length, highest } = this.bands();
    for (let band = 0; band < length; band++) {
      let [shade, from] = [0, this.left];
      const close = (x) => {
        if (shade && x > from) paths[shade] += box(from, Math.max(x, from + 1), ...this.edges(band));
      };
      this.eachVisible(this.bins, (bin, left) => {
        const next = this.shade(highest[band * this.stride + bin]);
        if (next === shade) return;
        close(left);
        [shade, from] = [next, left];
      });
      close(this.right);
    }
    return paths.slice(1).map((d, at) => svg("path", { class: `cells shade${at + 1}`, d }));
  }

  rankAxis() {
    const [first, end] = [this.first * this.perRow, Math.min(this.end * this.perRow, DATA.ranks)];
    const step = Math.max(1, roundUp(((end - first) * 20) / (this.bottom - this.top)));
    const shapes = [];
    for (let rank = Math.ceil(first / step) * step; rank < end; rank += step) {
      shapes.push(this.leftLabel(this.y((rank + 0.5) / this.perRow), rank ? count(rank) : "rank 0"));
    }
    return shapes;
  }

  margins() {
    const { length, highest } = this.bands();
    const rates = this.sums.map((amount, bin) => amount / this.bins.seconds(bin));
    const wholes = Array.from({ length }, (_, band) => this.cells[highest[(band + 1) * this.stride - 1]]);
    const [tallest, widest] = [greatest(rates), greatest(wholes) || 1];
    if (!tallest) return [];
    const [floor, wall] = [this.top - 5, this.right + 5];
    let d = "";
    this.eachVisible(this.bins, (bin, left, right) => {
      d += box(left, right - (right - left > 6), floor - (42 * rates[bin]) / tallest, floor);
    });
    wholes.forEach((whole, band) => {
      const [top, bottom] = this.edges(band);
      d += box(wall, wall + ((this.width - wall) * whole) / widest, top, bottom - (bottom - top > 6));
    });
    return [svg("path", { class: "cells margin", d }), this.leftLabel(floor - 7, "all ranks"), svg("text", { x: wall, y: floor - 3 }, "in all")];
  }

  point(x, y) {
    const { each, length } = this.bands();
    this.band = Math.min(Math.floor((this.rowAt(y) - this.first) / each), length - 1);
    super.point(x, y);
  }

  /** A drag that is high enough chooses ranks too. */
  selection(x, y) {
    const [top, bottom] = [this.dragged[1], y].map((at) => clamp(at, this.top, this.bottom)).sort((a, b) => a - b);
    const area = super.selection(x, y);
    return this.rows > 4 && bottom - top > 12 ? { ...area, top, bottom } : area;
  }

  select(area) {
    if (area.top) this.zoomRows(Math.floor(this.rowAt(area.top)), Math.ceil(this.rowAt(area.bottom)));
    super.select(area);
  }

  step(dx, dy) {
    const { each, length } = this.bands();
    const wanted = this.band + (this.marker.hidden ? 0 : dy);
    this.band = clamp(wanted, 0, length - 1);
    const shift = (wanted - this.band) * each;
    if (shift && this.isZoomed()) this.zoomRows(this.first + shift, this.end + shift);
    super.step(dx);
  }

  zoomBy(key) {
    const factor = { "]": 0.5, "[": 2 }[key];
    if (!factor) return super.zoomBy(key);
    const [span, { each }] = [this.end - this.first, this.bands()];
    const row = Math.min(this.first + (this.band + 0.5) * each, this.end);
    const first = row - (row - this.first) * factor;
    this.zoomRows(first, first + span * factor);
    this.band = clamp(Math.floor((row - this.first) / this.bands().each), 0, this.bands().length - 1);
    return true;
  }

  show(bin) {
    const { bins, measure, stride, cells, perRow } = this;
    const { each, length, highest } = this.bands();
    const band = Math.min(this.band, length - 1);
    const first = (this.first + band * each) * perRow;
    const last = Math.min(first + each * perRow, this.end * perRow, DATA.ranks) - 1;
    const [cell, whole] = [bin, bins.length].map((column) => highest[band * stride + column]);
    const name = (at) => {
      const [rank, all] = [Math.floor(at / stride) * perRow + this.places[at], `${count(first)}–${count(last)}`];
      if (first === last) return `Rank ${count(rank)}`;
      return cells[at] ? `Rank ${count(rank)}, the highest of ${all}` : `Ranks ${all}`;
    };
    const { sought, wholes } = this;
    const isHidden = wholes && first < last && first <= sought && sought <= last;
    const rows = [
      [measure.label, cells[cell]],
      [`${name(whole)}, whole run`, cells[whole]],
      ...(isHidden ? [[`Rank ${count(sought)}, whole run`, sum(wholes.map((of) => of[sought] ?? 0))]] : []),
      ...(this.rows > 1 ? [["All ranks, this interval", this.sums[bin]]] : []),
    ];
    this.mark(this.x(bins.start(bin)), this.x(bins.start(bin + 1)), ...this.edges(band));
    this.tellOf(bin, rows.map(([label, amount]) => ({ label, value: measure.amount.show(amount) })), `${name(cell)}, `);
  }
}
