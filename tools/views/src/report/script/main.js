// Puts each chart in its place. The page has a place only for what the log has.

function fill(id, make) {
  const place = document.getElementById(id);
  if (place) make(place);
}

fill("account-chart", (place) => new AccountChart(place, DATA.account));
fill("heat-map", (place) => new HeatMap(place, DATA.heat));
fill("tracks", (place) => DATA.tracks.forEach((track, at) => new Track(place, track, at === DATA.tracks.length - 1)));
fill("rank-columns", (place) => new Columns(place, DATA.rank_times));
fill("target-columns", (place) => new Columns(place, DATA.targets));
fill("file-table", (place) => new FileTable(place, DATA.files));

document.querySelector(".unzoom").addEventListener("click", () => TIME.unzoom());

function drawPlots() {
  for (const plot of PLOTS) if (plot.node.clientWidth !== plot.width) plot.draw();
}

drawPlots();
addEventListener("resize", drawPlots);
matchMedia("print").addEventListener("change", drawPlots);
