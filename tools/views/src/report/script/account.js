// The time account: its parts stacked over the job's time, above a legend of their totals.

class AccountChart extends TimePlot {
  constructor(parent, { bins, views }) {
    const controls = views.length > 1 && parent.appendChild(html("div", { class: "controls" }));
    super(parent, "Where the time went", { height: 180, bottom: 24 });
    this.bins = new Bins(bins);
    this.legend = parent.appendChild(html("ul", { class: "parts" }));
    const choose = (at) => {
      this.load(views[at]);
      this.draw();
    };
    if (controls) controls.append(choice("Whose time", views.map((view) => view.label), choose));
    this.load(views[0]);
  }

  /** In the stack, the waiting for workers gives way to a striped band for each thing that they did. */
  load({ parts, workers }) {
    const band = (part, colour) => ({ ...part, colour, values: unpack(part.values) });
    // Their computing is time lost, so it does not take the colour of the rank's own.
    const split = workers.map((part) => band(part, `striped part-${part.key === "compute" ? "workers" : part.key}`));
    const entry = ({ colour, label, time, share }) =>
      html("p", {}, html("span", {}, swatch(colour), label), html("span", {}, time), html("b", {}, share));
    this.bands = [];
    this.legend.replaceChildren();
    for (const part of parts) {
      const bands = part.key === "workers" ? split : [band(part, `part-${part.key}`)];
      const heading = bands === split ? [{ ...part, colour: "striped grey" }] : [];
      this.legend.append(html("li", {}, ...[...heading, ...bands].map(entry)));
      this.bands.push(...bands.map((of) => (bands === split ? { ...of, label: `Workers: ${of.label.toLowerCase()}` } : of)));
    }
  }

  paint() {
    const { y, shapes } = this.valueAxis({ ...UNITS.share, step: () => 0.25 }, 1);
    const below = new Float64Array(this.bins.length);
    const bands = this.bands.flatMap(({ values, colour }) => {
      let d = "";
      this.eachVisible(this.bins, (bin, left, right) => {
        const top = Math.min(below[bin] + values[bin], 1);
        if (top > below[bin]) d += box(Math.round(left), Math.round(right), Math.round(y(top)), Math.round(y(below[bin])));
        below[bin] = top;
      });
      const stripes = colour.includes("striped") ? [svg("path", { fill: "url(#stripes)", d })] : [];
      return [svg("path", { class: `cells ${colour}`, d }), ...stripes];
    });
    const tile = { id: "stripes", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
    const pattern = svg("pattern", tile, svg("rect", { class: "stripe", width: 1.5, height: 6 }));
    return [pattern, ...this.timeAxis(true), ...shapes, ...bands];
  }

  show(bin) {
    const rows = this.bands.filter(({ values }) => values[bin] >= 0.0005).reverse();
    const row = ({ label, colour, values }) => ({ label, colour, value: `${(100 * values[bin]).toFixed(1)}%` });
    this.tellOf(bin, rows.length ? rows.map(row) : [{ label: "Not running", value: "" }]);
  }
}
