// Estimates with their intervals, joined by a line for each series.
"use strict";

VIEWS.curves = (stage, { titles, series, colours, ticks, dated, reference, rows }) => {
  const digits = (value) => String(Number(value.toPrecision(3)));
  const place = (x) => ticks[x] ?? (dated ? new Date(1000 * x).toISOString().slice(0, 10) : String(Number(x.toFixed(1))));
  const chart = new Chart((width) => {
    const values = rows.map((row) => ({
      ...row,
      place: row.series,
      x: dated ? 1000 * row.x : row.x,
      tip: {
        ...(series[row.series] && { Series: series[row.series] + (row.dashed ? ", held out" : "") }),
        [titles.x]: place(row.x),
        [titles.y]: digits(row.value) + (row.ci_low < row.ci_high ? ` [${digits(row.ci_low)}, ${digits(row.ci_high)}]` : ""),
      },
    }));
    const axis = ticks.length
      ? { values: places(ticks), labelExpr: "ticks[datum.value]", labelOverlap: true, labelLimit: 140, grid: false }
      : { tickCount: Math.ceil(width / 110) };
    const x = { field: "x", title: titles.x, axis, type: dated ? "temporal" : "quantitative" };
    x.scale = dated ? { type: "utc", padding: 12 } : { zero: false, nice: false, padding: 12 };
    const y = { field: "value", type: "quantitative", title: titles.y, scale: { zero: false }, axis: { format: ".6~g" } };
    const color = cohortColour(series, colours, null);
    const strokeDash = { field: "dashed", type: "nominal", legend: null, scale: { domain: [false, true], range: [[1, 0], [5, 4]] } };
    const level = { data: { values: [{}] }, mark: { type: "rule", color: themed("faint"), strokeDash: [2, 3] }, encoding: { y: { datum: reference } } };
    return {
      height: 260,
      data: { values },
      params: [labelled("ticks", ticks)],
      layer: [
        { mark: "line", encoding: { x, y, color, strokeDash } },
        { mark: "rule", encoding: { x, y: { ...y, field: "ci_low" }, y2: { field: "ci_high" }, color } },
        { mark: { type: "circle", size: 45, opacity: 1 }, encoding: { x, y, color, tooltip: { field: "tip" } } },
        ...(reference === null ? [] : [level]),
      ],
    };
  });
  // The legend is ordinary text, so that it has room for any number of labels in any script.
  const entries = series.flatMap((name, at) => (name
    ? [element("li", { style: `--light: ${colours.light[at]}; --dark: ${colours.dark[at]}` }, written("bdi", name))]
    : []));
  stage.append(chart.element, element("ul", { class: "legend" }, ...entries));
};
