// The grid of layers and tokens, and the held-out scores of the chosen cell.
"use strict";

VIEWS.grid = (stage, { sources, drawn, tokens, cohorts, colours, cells, scores }) => {
  const layers = [...new Set(cells.map((cell) => cell.layer))].sort((a, b) => b - a);
  for (const cell of cells) {
    cell.column = tokens.indexOf(cell.label);
    cell.shown = interval(cell);
    Object.assign(cell, { x: cell.column, y: layers.indexOf(cell.layer) });
    cell.tip = [`Layer ${cell.layer}, token ${cell.label}`, `Accuracy, 95% interval: ${cell.shown}`];
  }
  const at = (source, layer, column) =>
    cells.find((cell) => cell.source === source && cell.layer === layer && cell.column === column);
  const usual = (source) =>
    cells.filter((cell) => cell.source === source).reduce((a, b) => (b.folds > a.folds ? b : a));
  let chosen = usual(sources[0][0]);

  const grid = new Drawing({
    onclick: (cell) => choose(at(cell.source, cell.layer, cell.column)),
    attributes: { tabindex: 0, role: "application", "aria-label": "Grid. The arrow keys choose a cell.", onkeydown: move },
  });

  const own = () => scores.filter((row) => ["source", "layer", "token"].every((key) => row[key] === chosen[key]));
  const histogram = new Chart(() => {
    const values = own().flatMap(({ cohort, counts, low, high }) => {
      const [width, total] = [(high - low) / counts.length, counts.reduce((a, b) => a + b)];
      const place = cohorts.indexOf(cohort);
      return counts.map((count, bin) => {
        const [from, to] = [low + width * bin, low + width * (bin + 1)];
        return { cohort, place, count, share: count / total, score: (from + to) / 2, from, to };
      });
    });
    const x = { type: "quantitative", title: "held-out score (above 0: taken for later)", axis: { tickCount: 7 }, scale: { nice: false } };
    const share = { field: "share", type: "quantitative", title: "share" };
    const tooltip = [{ field: "cohort", title: "Cohort" }, { field: "count", title: "In this bin" }];
    const dashes = cohorts.length <= 3 && { strokeDash: { field: "place", type: "nominal", legend: null } };
    const curves = {
      mark: { type: "line", interpolate: "step", point: { size: 14 } },
      encoding: { x: { field: "score", ...x }, y: { ...share, axis: { format: "%", tickCount: 3 } }, color: cohortColour(cohorts, colours), ...dashes, tooltip },
    };
    // Many curves would hide each other, so each cohort then gets a shaded row.
    const strips = {
      mark: "rect",
      encoding: {
        x: { field: "from", ...x },
        x2: { field: "to" },
        y: { field: "place", type: "ordinal", title: null, axis: { labelExpr: "cohorts[datum.value]", labelOverlap: true, labelLimit: 90 } },
        color: { ...share, scale: { scheme: "viridis" }, legend: { format: ".0%", gradientLength: 100 } },
        tooltip,
      },
    };
    const many = cohorts.length > 6;
    return {
      height: many ? Math.min(300, 14 * cohorts.length) : 100,
      data: { values },
      params: [labelled("cohorts", cohorts)],
      layer: [
        many ? strips : curves,
        { data: { values: [{}] }, mark: { type: "rule", color: themed("faint") }, encoding: { x: { datum: 0 } } },
      ],
    };
  });

  const [result, readout] = [element("p", { class: "readout result" }), element("p", { class: "readout cell", "aria-live": "polite" })];
  const bestCell = element("p", { class: "readout best" });
  const onchange = ({ target }) => choose(at(target.value, chosen.layer, chosen.column) ?? usual(target.value));
  const options = sources.map(([value, text]) => element("option", { value }, text));
  const select = element("label", {}, "Show ", element("select", { onchange }, ...options));

  function move(event) {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(at(chosen.source, layers[layers.indexOf(chosen.layer) + step[0]], chosen.column + step[1]));
  }

  function choose(cell) {
    if (!cell) return;
    chosen = cell;
    const means = own().slice(0, 6).map((row) => `${fixed(row.mean)} for ${row.cohort}`).join(", ");
    const best = cells.filter((other) => other.source === cell.source).reduce((a, b) => (b.accuracy > a.accuracy ? b : a));
    result.textContent = `Result: ${cell.nested}`;
    bestCell.textContent = `Best cell: layer ${best.layer}, token ${best.label}, with ${fixed(best.accuracy)}`;
    readout.textContent = `Layer ${cell.layer}, token ${cell.label}: accuracy ${cell.shown}.`
      + (cohorts.length <= 6 ? ` Mean scores: ${means}.` : "");
    if (grid.drawn !== drawn[cell.source]) grid.show(drawn[cell.source], cells.filter((other) => other.source === cell.source));
    grid.outline(cell.x, cell.y);
    histogram.draw();
  }

  stage.append(
    element("div", { class: "controls" }, ...(sources.length > 1 ? [select] : []), result, bestCell),
    element("div", { class: "pair" }, grid.element, element("div", {}, readout, histogram.element)),
  );
  choose(chosen);
};
