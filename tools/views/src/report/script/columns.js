// Stacked columns, one for each rank or target, in views of which the reader chooses one.

class Columns extends Plot {
  constructor(parent, { noun, views }) {
    const controls = parent.appendChild(html("div", { class: "controls" }));
    super(parent, `A column for each ${noun}`, { height: 170, bottom: 24 });
    Object.assign(this, { noun, view: views[0], column: 0 });
    const choose = (index) => {
      this.view = views[index];
      controls.lastChild.replaceWith(this.legend());
      this.draw();
    };
    controls.append(choice(`View by ${noun}`, views.map((view) => view.title), choose), this.legend());
  }

  legend() {
    const { parts, unit, median } = this.view;
    return legend(median ? [...parts, { label: `Median, ${UNITS[unit].show(median)}`, colour: "dashed" }] : parts);
  }

  x(column) {
    return this.left + (column * (this.right - this.left)) / this.view.columns.length;
  }

  paint() {
    const { columns, parts, unit, median } = this.view;
    const { y, shapes } = this.valueAxis(UNITS[unit], greatest(columns.map(({ values }) => sum(values))));
    const pitch = this.x(1) - this.x(0);
    const width = pitch < 5 ? Math.max(1, pitch) : Math.min(0.8 * pitch, 72);
    const paths = parts.map(() => "");
    columns.forEach(({ values }, column) => {
      const left = this.x(column + 0.5) - width / 2;
      values.reduce((below, value, part) => {
        if (value) paths[part] += box(left, left + width, y(below + value), y(below));
        return below + value;
      }, 0);
    });
    shapes.push(...paths.map((d, part) => svg("path", { class: `cells ${parts[part].colour}`, d })));
    if (median) shapes.push(svg("path", { class: "median", d: `M${this.left} ${y(median)}H${this.right}` }));
    const room = 14 + 8 * count(columns.at(-1).first).length;
    for (let column = 0, step = Math.max(1, roundUp(room / pitch)); column < columns.length; column += step) {
      shapes.push(this.bottomLabel(this.x(column + 0.5), count(columns[column].first)));
    }
    return [...shapes, svg("text", { x: 0, y: this.bottom + 17 }, this.noun)];
  }

  point(x) {
    this.show(Math.floor((x - this.left) / (this.x(1) - this.x(0))));
  }

  step(dx) {
    this.show(this.column + (this.marker.hidden ? 0 : dx));
  }

  show(column) {
    const { columns, parts, unit } = this.view;
    this.column = clamp(column, 0, columns.length - 1);
    const { name, values, facts } = columns[this.column];
    const rows = parts.map((part, at) => ({ ...part, value: UNITS[unit].show(values[at]) }));
    this.mark(this.x(this.column), this.x(this.column + 1));
    this.tell(this.x(this.column + 0.5), name, [...rows, ...facts.map(([label, value]) => ({ label, value }))]);
  }
}
