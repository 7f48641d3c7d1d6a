// The file table, which sorts, filters and groups by folder. Only the rows in sight are elements.

const PAGE = 25;
const nanos = (value) => duration(value / 1e9);
const ORDER = new Intl.Collator("en", { numeric: true });

/** The figures of a row. The minor ones come last, since a narrow window has them out of view. */
const FIGURES = [
  { key: "time", title: "Time", show: nanos },
  { key: "read", title: "Read", show: bytes },
  { key: "written", title: "Written", show: bytes },
  { key: "reads", title: "Reads", show: count },
  { key: "writes", title: "Writes", show: count },
  { key: "opens", title: "Opens", show: count, minor: true },
  { key: "readTime", title: "Read time", show: nanos, minor: true },
  { key: "writeTime", title: "Write time", show: nanos, minor: true },
  { key: "metaTime", title: "Meta time", show: nanos, minor: true },
];
/** Those that the data has, in its order. */
const STORED = ["readTime", "writeTime", "metaTime", "read", "written", "reads", "writes", "opens"];
const HEADINGS = [
  { key: "path", title: "Name", isText: true },
  { key: "layer", title: "Layer", isText: true },
  { key: "ranks", title: "Ranks" },
  ...FIGURES,
];

/** `others` is zero for a file, and else the number of unlisted names that the row adds up. */
function fileRow([folder, name, note, layer, ranks, others, figures], folders) {
  const row = { folder: folders[folder], name, path: folders[folder] + name, note, layer, ranks, others };
  figures.forEach((figure, at) => (row[STORED[at]] = figure));
  return { ...row, time: row.readTime + row.writeTime + row.metaTime };
}

/** The rows added up by `path`. Layers lie on top of each other, so each has a sum of its own. */
function added(rows, path) {
  const groups = new Map();
  for (const row of rows) {
    const id = `${row.layer} ${path(row)}`;
    if (!groups.has(id)) groups.set(id, { id, path: path(row), layer: row.layer, members: [] });
    groups.get(id).members.push(row);
  }
  for (const group of groups.values()) {
    for (const { key } of FIGURES) group[key] = sum(group.members.map((row) => row[key]));
  }
  return [...groups.values()];
}

function names(rows) {
  return sum(rows.map((row) => row.others || 1));
}

/**
 * What tells whether a path fits a word of the filter. A plain word may stand anywhere. One with `*`
 * or `?` must fit the whole name, or with a slash the path's end.
 */
function matcher(word) {
  if (!/[*?]/.test(word)) return (path) => path.includes(word);
  const pattern = word.includes("/") && !word.startsWith("/") ? `*/${word}` : word;
  return (path) => fitsPattern(word.includes("/") ? path : path.slice(path.lastIndexOf("/") + 1), pattern);
}

/** Only the last `*` is ever tried again, where a regular expression might take for ever. */
function fitsPattern(text, pattern) {
  let [at, next, star, taken] = [0, 0, -1, 0];
  while (at < text.length) {
    if (pattern[next] === "*") [star, taken, next] = [next, at, next + 1];
    else if (pattern[next] === "?" || pattern[next] === text[at]) [at, next] = [at + 1, next + 1];
    else if (star >= 0) [at, next] = [++taken, star + 1];
    else return false;
  }
  return /^\**$/.test(pattern.slice(next));
}

class FileTable {
  constructor(parent, { folders, rows }) {
    this.rows = rows.map((row) => fileRow(row, folders));
    Object.assign(this, { sortedBy: FIGURES[0], descending: true, limit: PAGE, opened: new Set() });
    this.filter = html("input", { type: "search", placeholder: "Filter by name, or as in *.pt", "aria-label": "Filter by name" });
    this.grouped = html("input", { type: "checkbox", autocomplete: "off" });
    this.status = html("span", { class: "status", role: "status" });
    this.more = html("button", { class: "more" }, "Show more");
    this.body = html("tbody");
    this.foot = html("tfoot");
    this.headings = HEADINGS.map((column) => this.heading(column));

    for (const input of [this.filter, this.grouped]) input.addEventListener("input", () => this.restart());
    this.more.addEventListener("click", () => {
      this.limit += Math.min(this.limit * 3, 1000);
      this.render();
    });
    const layers = [...new Set(this.rows.map((row) => row.layer))];
    const layer = choice("Layer of the files", ["All layers", ...layers], (index) => {
      this.layer = layers[index - 1];
      this.restart();
    });
    const grouping = html("label", {}, this.grouped, " Group by folder");
    const table = html("table", {}, html("thead", {}, html("tr", {}, ...this.headings)), this.body, this.foot);
    parent.append(
      html("div", { class: "controls" }, this.filter, layers.length > 1 ? layer : "", grouping),
      html("div", { class: "scrolls", tabindex: 0 }, table),
      html("div", { class: "controls" }, this.status, this.more),
    );
    this.render();
  }

  heading(column) {
    const button = html("button", {}, column.title);
    button.addEventListener("click", () => {
      this.descending = column === this.sortedBy ? !this.descending : !column.isText;
      this.sortedBy = column;
      this.restart();
    });
    return html("th", { scope: "col", class: column.isText ? "text" : column.minor ? "minor" : "" }, button);
  }

  restart() {
    this.limit = PAGE;
    this.render();
  }

  sorted(rows) {
    const { key, isText } = this.sortedBy;
    const compare = isText ? ORDER.compare : (a, b) => (a ?? 0) - (b ?? 0);
    return [...rows].sort((a, b) => (this.descending ? -1 : 1) * compare(a[key], b[key]));
  }

  render() {
    const matchers = this.filter.value.toLowerCase().split(/\s+/).map(matcher);
    const fits = (row) => matchers.every((matches) => matches(row.path.toLowerCase()));
    const rows = this.rows.filter((row) => (this.layer ?? row.layer) === row.layer && fits(row));
    const top = this.sorted(this.grouped.checked ? added(rows, (row) => row.folder) : rows);
    const lines = top.flatMap((row) => (this.opened.has(row.id) ? [row, ...this.sorted(row.members)] : [row]));
    this.body.replaceChildren(...lines.slice(0, this.limit).map((row) => this.line(row)));
    const totals = added(rows, () => "").sort((a, b) => b.time - a.time);
    // The filter cannot see the names that are only added up.
    const isPartial = this.filter.value.trim() && this.rows.some((row) => row.others && !fits(row));
    const label = ({ members, layer }) => `${totals.length > 1 ? `${layer} total` : "Total"} of ${counted(names(members), isPartial ? "listed name" : "name")}`;
    this.foot.replaceChildren(...totals.map((total) => this.cells(total, "total", [label(total)])));

    const shown = Math.min(this.limit, lines.length);
    this.status.textContent = lines.length ? `${count(shown)} of ${counted(lines.length, "row")}` : "No name matches.";
    this.more.hidden = shown === lines.length;
    this.headings.forEach((heading, at) => {
      const order = this.descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", HEADINGS[at] === this.sortedBy ? order : "none");
    });
  }

  line(row) {
    if (row.members) return this.cells(row, "group", this.folderName(row));
    return this.cells(row, this.grouped.checked ? "member" : "", this.fileName(row));
  }

  cells(row, kind, name) {
    const figure = ({ key, show, minor }) =>
      html("td", { class: `${minor ? "minor" : ""} ${row[key] ? "" : "zero"}` }, show(row[key]));
    return html(
      "tr",
      { class: kind },
      html("td", { class: "text name" }, ...name),
      html("td", { class: "text" }, row.layer),
      html("td", {}, row.ranks ? count(row.ranks) : ""),
      ...FIGURES.map(figure),
    );
  }

  fileName({ folder, name, note }) {
    const path = html("bdi", {}, this.grouped.checked ? "" : html("span", { class: "folder" }, folder), name);
    return note ? [path, " ", html("em", {}, note)] : [path];
  }

  folderName({ id, path, members }) {
    const isOpen = this.opened.has(id);
    const label = [html("bdi", {}, path || "(no folder)"), " ", html("em", {}, counted(names(members), "name"))];
    const button = html("button", { "aria-expanded": isOpen }, ...label);
    button.addEventListener("click", () => {
      const at = button.closest("tr").sectionRowIndex;
      this.opened[isOpen ? "delete" : "add"](id);
      this.limit = Math.max(this.limit, at + PAGE);
      this.render();
      this.body.rows[at].querySelector("button").focus();
    });
    return [button];
  }
}
