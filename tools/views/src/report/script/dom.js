// Making elements. Text only ever becomes a text node, so a name from the log is never markup.

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function swatch(colour) {
  return html("i", { class: `swatch ${colour}` });
}

function legend(entries) {
  const items = entries.map(({ label, colour }) => html("span", {}, swatch(colour), label));
  return html("span", { class: "legend" }, ...items);
}

/** Radio buttons for `labels`, of which one is `chosen`. `choose` gets the index of another. */
function choice(name, labels, choose, chosen = 0) {
  const group = html("span", { class: "choice", role: "radiogroup", "aria-label": name });
  labels.forEach((label, index) => {
    const input = html("input", { type: "radio", name, autocomplete: "off" });
    input.checked = index === chosen;
    input.addEventListener("change", () => choose(index));
    group.append(html("label", {}, input, html("span", {}, label)));
  });
  return group;
}
