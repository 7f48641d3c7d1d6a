// What was going on in a stretch of time, as rows for a tooltip: the phases, and the files in use.

const MOMENTS = new Bins(DATA.moments.bins);
const USES = { read: "Reading", written: "Writing", opened: "Opening" };

/** The names in some bins' entries, the heaviest first, each with its weights added up. */
function heaviest(entries) {
  const weights = new Map();
  for (const [name, weight] of entries) weights.set(name, (weights.get(name) ?? 0) + weight);
  return [...weights].sort((a, b) => b[1] - a[1]).map(([name, weight]) => [DATA.moments.names[name], weight]);
}

function goingOn(from, until) {
  const margin = (until - from) / 100;
  const [first, last] = [MOMENTS.at(from + margin), MOMENTS.at(until - margin)];
  const within = (key) => DATA.moments[key].slice(first, last + 1);
  const length = MOMENTS.start(last + 1) - MOMENTS.start(first);
  const phases = heaviest(within("phases").flat()).filter(([, time]) => time >= length / 20);
  const rows = phases.length ? [{ label: "Phase", names: [phases.slice(0, 3).map(([name]) => name).join(", ")] }] : [];
  let hasMoved = false;
  for (const [key, label] of Object.entries(USES)) {
    const all = heaviest(within(key).flatMap(([, named]) => named));
    if (!all.length || (key === "opened" && hasMoved)) continue;
    const names = all.slice(0, 3).map(([name]) => name);
    const more = Math.max(all.length, ...within(key).map(([names]) => names)) - names.length;
    // A file may be in several of the bins, so their counts cannot be added.
    if (more) names.push(`and ${last > first ? "at least " : ""}${count(more)} more`);
    rows.push({ label: DATA.ranks > 1 ? `${label}, on any rank` : label, names });
    hasMoved = true;
  }
  return rows;
}
