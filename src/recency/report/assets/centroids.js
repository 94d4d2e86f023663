// The cohorts' centroids, with a slider that follows them through the layers.
"use strict";

VIEWS.centroids = (stage, { cohorts, colours, rows }) => {
  const layers = [...new Set(rows.map((row) => row.layer))];
  const reach = 1.15 * Math.max(...rows.flatMap((row) => [Math.abs(row.x), Math.abs(row.y)]));
  const axis = (field, title) => ({ field, title, type: "quantitative", scale: { domain: [-reach, reach], nice: false } });
  const slider = element("input", { type: "range", min: 0, max: layers.length - 1, value: layers.length - 1, oninput: show });
  const readout = element("span", { class: "readout", "aria-live": "polite" });

  const chart = new Chart((width) => ({
    width: Math.min(width - 4, 420),
    height: Math.min(width - 4, 420) - 50,
    data: { values: rows.map((row) => ({ ...row, place: cohorts.indexOf(row.cohort) })) },
    params: [labelled("cohorts", cohorts), { name: "layer", value: layers[slider.value] }],
    transform: [{ filter: "datum.layer === layer" }],
    encoding: { x: axis("x", "first component"), y: axis("y", "second component") },
    layer: [
      { mark: { type: "line", color: themed("faint"), strokeWidth: 1 }, encoding: { order: { field: "place" } } },
      {
        mark: { type: "circle", size: 140, opacity: 1 },
        encoding: {
          color: cohortColour(cohorts, colours, null),
          tooltip: [{ field: "cohort" }, { field: "x", format: ".3f" }, { field: "y", format: ".3f" }],
        },
      },
      { mark: { type: "text", dy: -13, color: themed("text") }, encoding: { text: { field: "cohort" } } },
    ],
  }));

  function show() {
    const here = rows.filter((row) => row.layer === layers[slider.value]).sort((a, b) => a.x - b.x);
    readout.textContent = `${here[0].layer}. From left to right: ${here.map((row) => row.cohort).join(", ")}. `
      + `The first component holds ${Math.round(100 * here[0].share)}% of the centroids' variance.`;
    chart.set({ layer: here[0].layer });
  }

  stage.append(element("div", { class: "controls" }, element("label", {}, slider, " Layer ", readout)), chart.element);
  show();
};
