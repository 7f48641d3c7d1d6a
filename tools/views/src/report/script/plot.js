// What all charts share: a frame that follows the window's width, a value axis, and a tooltip that
// follows the pointer or the arrow keys.

const PLOTS = [];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Whether a key is no shortcut of the browser's. Many keyboards need AltGr for brackets. */
function isPlainKey(event) {
  return event.getModifierState("AltGraph") || !(event.altKey || event.ctrlKey || event.metaKey);
}

/**
 * A chart gives it `paint()`, which returns the shapes; `point(x, y)`, which shows what is there;
 * and `step(dx, dy)`, which shows a neighbour of that.
 */
class Plot {
  constructor(parent, name, { height, top = 8, bottom = 8 }) {
    Object.assign(this, { top, bottom: top + height, height: top + height + bottom });
    this.picture = svg("svg", { "aria-hidden": true });
    this.marker = html("div", { class: "marker", hidden: "" });
    this.tip = html("div", { class: "tip", role: "status" });
    const label = `${name}. The arrow keys show its values.`;
    this.node = html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": label });
    this.node.append(this.picture, this.marker, this.tip);
    parent.append(this.node);

    for (const type of ["pointermove", "pointerdown"]) {
      this.node.addEventListener(type, (event) => this.point(...this.place(event)));
    }
    // A finger leaves as soon as it lifts, which would take the tooltip along.
    this.node.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.hide());
    this.node.addEventListener("blur", () => this.hide());
    this.node.addEventListener("keydown", (event) => {
      if (isPlainKey(event) && this.press(event.key, event.shiftKey)) event.preventDefault();
    });
    PLOTS.push(this);
  }

  /** Acts on a key, and says whether it was one of the chart's. */
  press(key, far) {
    if (key === "Escape") this.hide();
    if (key in ARROWS) this.step(...ARROWS[key].map((way) => way * (far ? 10 : 1)));
    return key in ARROWS;
  }

  place(event) {
    const { left, top } = this.node.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  draw() {
    this.width = this.node.clientWidth;
    this.left = 68;
    this.right = this.width - this.rightMargin();
    this.picture.setAttribute("viewBox", `0 0 ${this.width} ${this.height}`);
    this.picture.replaceChildren(...this.paint());
    this.hide();
  }

  rightMargin() {
    return 12;
  }

  /** Grid lines for values up to `most`, and the function that gives a value's height. */
  valueAxis(unit, most) {
    const ceiling = Math.max(most, unit.top ?? 0) || 1;
    const step = unit.step(ceiling / (this.bottom - this.top > 110 ? 6 : 3.5));
    const y = (value) => this.bottom - ((this.bottom - this.top) * value) / ceiling;
    const shapes = [];
    for (let tick = 0; tick * step <= ceiling * 1.001; tick++) {
      const [at, text] = [y(tick * step), tick ? unit.show(tick * step).replace(/[\d.]+/, Number) : "0"];
      shapes.push(svg("path", { class: "grid", d: `M${this.left} ${at}H${this.right}` }));
      shapes.push(this.leftLabel(at, text));
    }
    return { y, shapes };
  }

  leftLabel(y, text) {
    return svg("text", { x: this.left - 7, y: y + 4, "text-anchor": "end" }, text);
  }

  bottomLabel(x, text) {
    const anchor = x > this.width - 28 ? "end" : "middle";
    return svg("text", { x, y: this.bottom + 17, "text-anchor": anchor }, text);
  }

  mark(left, right, top = this.top, bottom = this.bottom) {
    [left, right] = [left, right].map((x) => clamp(x, this.left, this.right));
    const sides = { left, top, width: Math.max(1, right - left), height: Math.max(1, bottom - top) };
    for (const [side, pixels] of Object.entries(sides)) this.marker.style[side] = `${pixels}px`;
    this.marker.hidden = false;
  }

  /**
   * Shows the tooltip beside `x`. Each of `rows` has a `label`, a `value` and perhaps a `colour`, and
   * each of `lists` a `label` and `names`.
   */
  tell(x, heading, rows, lists = []) {
    const line = ({ label, value, colour }) =>
      html("div", {}, html("span", {}, colour ? swatch(colour) : "", label), html("b", {}, value));
    const list = ({ label, names }) => html("p", {}, html("span", {}, label), ...names.map((name) => html("bdi", {}, name)));
    this.tip.replaceChildren(html("strong", {}, heading), ...rows.map(line), ...lists.map(list));
    const width = this.tip.offsetWidth;
    const left = x + width + 16 > this.width ? x - width - 16 : x + 16;
    // Where it fits on neither side, it goes below the chart and leaves that in view.
    this.tip.style.left = `${left < 0 ? clamp(x - width / 2, 0, this.width - width) : left}px`;
    this.tip.style.top = `${left < 0 ? this.bottom + 4 : this.top}px`;
  }

  hide() {
    this.marker.hidden = true;
    this.tip.replaceChildren();
  }
}

/** A rectangle, as part of a path. */
function box(left, right, top, bottom) {
  const [x, y, width, height] = [left, top, right - left, bottom - top].map((n) => n.toFixed(2));
  return `M${x} ${y}h${width}v${height}H${x}z`;
}
