// The list of past reports, and the chart of a program over time.
"use strict";
const localTime = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of document.querySelectorAll("time")) time.textContent = localTime(time.dateTime);

const compareForm = document.getElementById("compare");
if (compareForm) {
  const update = () => (compareForm.querySelector(".primary").disabled = compareForm.querySelectorAll(":checked").length !== 2);
  compareForm.addEventListener("change", update);
  update();
}

for (const row of document.querySelectorAll("tr[data-id]")) {
  const { id, status } = row.dataset;
  const button = row.querySelector("[data-delete]");
  button.addEventListener("click", async () => {
    if (!confirm(`Delete the report of ${button.dataset.delete}?`)) return;
    await callApi(`/api/dumps/${id}`, "DELETE").catch((error) => alert(error.message));
    location.reload();
  });
  if (status === "queued" || status === "running") {
    const stage = row.querySelector(".stage");
    waitForReport(id, (text) => (stage.textContent = text)).then(
      () => stage.replaceChildren(element("a", { href: `/dumps/${id}` }, "Open the report")),
      (error) => stage.replaceChildren(error.message),
    );
  }
}

function drawHistory(target, { points, series }) {
  const most = Math.max(...points.map((_, index) => series.reduce((sum, layer) => sum + layer.values[index], 0)));
  const power = Math.min(Math.floor(Math.log2(Math.max(most, 1)) / 10), 4);
  const uses = {};
  const traces = series.map(({ name, tone, values }) => {
    uses[tone] = (uses[tone] ?? -1) + 1; // layers of one tone get paler in turn
    return {
      type: "bar",
      name: plotlyText(name),
      y: values.map((value) => value / 1024 ** power),
      hovertext: values.map((value) => `${plotlyText(name)}: ${formatSize(value)}`),
      hoverinfo: "text",
      marker: { color: cssColor(mixColors(colorOf(tone), colorOf("--card"), 1 - 0.62 ** uses[tone])) },
    };
  });
  const ticks = points.map(({ name, time }) => `${plotlyText(name.slice(0, 28))}<br>${localTime(time)}`);
  return Plotly.react(target, traces, {
    barmode: "stack",
    bargap: 0.35,
    margin: { t: 10, r: 0, b: 40, l: 60 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: cssColor(colorOf("--ink")), family: getComputedStyle(target).fontFamily },
    legend: target.clientWidth < 700 ? { orientation: "h", y: -0.5 } : {},
    xaxis: { tickvals: [...points.keys()], ticktext: ticks, automargin: true, fixedrange: true },
    yaxis: { ticksuffix: ` ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`, gridcolor: cssColor(colorOf("--line")), automargin: true, fixedrange: true },
  }, { displayModeBar: false, responsive: true });
}

for (const target of document.querySelectorAll(".history")) {
  const history = JSON.parse(target.dataset.history);
  drawInTheme(() => drawHistory(target, history)).then(() =>
    target.on("plotly_click", ({ points }) => location.assign(`/dumps/${history.points[points[0].pointIndex].id}`)),
  );
}
