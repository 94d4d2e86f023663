// Each claim's accuracy with its interval, with a point for each seed.
"use strict";

VIEWS.estimates = (stage, { rows }) => {
  const claims = [...new Set(rows.map((row) => row.claim))];
  const seeds = rows.length / claims.length;
  const values = rows.map((row) => ({ ...row, place: claims.indexOf(row.claim), shown: interval(row) }));
  const tooltip = [{ field: "run", title: "Run" }, { field: "shown", title: "Accuracy and interval" }];
  const step = 30 + Math.min(4 * seeds, 24);
  const chart = new Chart((width) => ({
    height: claims.length * step,
    params: [labelled("claims", claims)],
    layer: [
      {
        data: { values },
        encoding: {
          y: {
            field: "place", type: "ordinal", title: null, scale: { paddingInner: 0.5, paddingOuter: 0.5 },
            // A claim is written above its points, where a narrow window has room for it.
            axis: {
              labelExpr: "claims[datum.value]", labelAlign: "left", labelBaseline: "bottom", labelOffset: -step / 4 - 1,
              labelPadding: -2, labelLimit: width - 30, ticks: false, domain: false,
            },
          },
          yOffset: { field: "run", type: "ordinal" },
          tooltip,
        },
        layer: [
          {
            mark: { type: "rule", color: themed("good") },
            encoding: {
              x: { field: "ci_low", type: "quantitative", title: "held-out accuracy", scale: { zero: false } },
              x2: { field: "ci_high" },
            },
          },
          { mark: { type: "circle", color: themed("good"), opacity: 1, size: 36 }, encoding: { x: { field: "accuracy", type: "quantitative" } } },
        ],
      },
      { data: { values: [{}] }, mark: { type: "rule", color: themed("faint"), strokeDash: [2, 3] }, encoding: { x: { datum: 0.5 } } },
    ],
  }));
  stage.append(chart.element);
};
