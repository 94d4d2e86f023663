// The cohorts' centroids, with a slider that follows them through the layers.
"use strict";

VIEWS.centroids = (stage, { drawn, rows }) => {
  const layers = [...new Set(rows.map((row) => row.layer))];
  const slider = element("input", { type: "range", min: 0, max: layers.length - 1, value: layers.length - 1, oninput: show });
  const readout = element("span", { class: "readout", "aria-live": "polite" });
  const drawing = new Drawing();
  drawing.show(drawn);

  function show() {
    const layer = layers[slider.value];
    const here = rows.filter((row) => row.layer === layer).sort((a, b) => a.x - b.x);
    readout.textContent = `${layer}. From left to right: ${here.map((row) => row.cohort).join(", ")}. `
      + `The first component holds ${Math.round(100 * here[0].share)}% of the centroids' variance.`;
    drawing.marks = here.map((row) => ({ ...row, tip: [row.cohort, `${fixed(row.x)}, ${fixed(row.y)}`] }));
    for (const part of drawing.svg.querySelectorAll('[data-part^="layer"]')) {
      part.style.display = part.dataset.part.startsWith(`layer${layer}-`) ? "" : "none";
    }
  }

  stage.append(element("div", { class: "controls" }, element("label", {}, slider, " Layer ", readout)), drawing.element);
  show();
};
