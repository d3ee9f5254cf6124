const AXIS = {
  automargin: true, gridcolor: "#eceff2", linecolor: "#b8c0c9", zerolinecolor: "#b8c0c9",
  minorloglabels: "complete",
  title: { standoff: 8, font: { size: 12, color: "#5c6875" } },
};
const THEME = {
  font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1f2933" },
  margin: { l: 8, r: 12, t: 12, b: 8 },
  legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
  hoverlabel: { namelength: -1 },
  hovermode: "closest",
  modebar: { orientation: "v" },
  xaxis: AXIS,
  yaxis: AXIS,
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
  toImageButtonOptions: { format: "svg" },
};
// Room for a map's colour bar and axes.
const MAP_SIDE_PX = 70;
const MAP_TRIM_PX = 80;
// On a touch screen, a drag scrolls the page and does not zoom the chart.
if (matchMedia("(pointer: coarse)").matches) THEME.dragmode = false;

function draw(figure) {
  const spec = JSON.parse(figure.querySelector("script").textContent);
  const plot = figure.querySelector(".plot");
  const menu = figure.querySelector("select");
  if (spec.aspect !== null) {
    const height = Math.max((plot.clientWidth - MAP_SIDE_PX) * spec.aspect, 40) + MAP_TRIM_PX;
    plot.style.height = Math.min(height, spec.height) + "px";
  }
  const traces = spec.traces.concat(menu ? spec.choices[menu.selectedIndex] : []);
  const layout = { template: { layout: THEME }, uirevision: "kept", ...spec.layout };
  return Plotly.react(plot, traces, layout, CONFIG);
}

// One figure at a time, so that the top of the page can be read while the rest is drawn.
(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    figure.querySelector("select")?.addEventListener("change", () => draw(figure));
    try {
      await draw(figure);
    } catch (error) {
      console.error(error); // and go on, as the other figures may be sound
    }
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "all";
})();
