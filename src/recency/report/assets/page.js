// What all views share. Text enters the page only as text nodes, never as markup.
"use strict";

const VIEWS = {}; // For each kind of view, the function that builds it from its stage and data.
const dark = matchMedia("(prefers-color-scheme: dark)");

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== null) made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const fixed = (value) => value.toFixed(3);
const interval = (row) => `${fixed(row.accuracy)} [${fixed(row.ci_low)}, ${fixed(row.ci_high)}]`;

// Vega reads some strings of a specification as expressions, so users' labels stay out of it. Data
// carry a label's place in a list, and this parameter turns that back into the label.
const labelled = (name, labels) => ({ name, value: labels });
const places = (labels) => labels.map((_, place) => place);

// A view brings its cohorts' colours, which on a light page are those of the static figures.
function cohortColour(cohorts, colours, legend = {}) {
  return {
    field: "place",
    type: "nominal",
    scale: { domain: places(cohorts), range: dark.matches ? colours.dark : colours.light },
    legend: legend && {
      title: null, labelExpr: "cohorts[datum.value]", symbolOpacity: 1, labelLimit: 90,
      symbolLimit: 24, columns: Math.ceil(Math.min(cohorts.length, 24) / 12), ...legend,
    },
  };
}

// A Vega-Lite chart that is drawn again when its width or the colour scheme changes.
class Chart {
  constructor(specify, { renderer = "svg", onclick = null, attributes = {} } = {}) {
    Object.assign(this, { specify, renderer, onclick, queue: Promise.resolve() });
    this.element = element("div", { class: "chart", ...attributes });
    this.element.chart = this;
    dark.addEventListener("change", () => this.draw());
    new ResizeObserver(() => {
      if (this.element.clientWidth !== this.width) this.draw();
    }).observe(this.element);
  }

  draw() {
    this.width = this.element.clientWidth;
    if (this.width) this.queue = this.queue.then(() => this.embed());
  }

  // Set parameters of the chart without drawing it anew.
  set(signals) {
    this.queue = this.queue.then(async () => {
      for (const [name, value] of Object.entries(signals)) this.view?.signal(name, value);
      await this.view?.runAsync();
    });
  }

  async embed() {
    const [text, line] = [themed("text"), themed("line")];
    const labels = { labelColor: text, titleColor: text, labelFontSize: 11, titleFontWeight: "normal" };
    const config = {
      background: "transparent",
      font: "system-ui, sans-serif",
      view: { stroke: null },
      axis: { ...labels, gridColor: line, domainColor: line, tickColor: line },
      legend: labels,
    };
    const size = { width: this.width - 4, autosize: { type: "fit-x", contains: "padding" } };
    const tooltip = { theme: dark.matches ? "dark" : "light" };
    const options = { actions: false, renderer: this.renderer, config, tooltip };
    const holder = element("div");
    const { view } = await vegaEmbed(holder, { ...size, ...this.specify(this.width) }, options);
    this.view?.finalize();
    this.element.replaceChildren(holder);
    this.view = view;
    view.addEventListener("click", (_, item) => item?.datum && this.onclick?.(item.datum));
  }
}

// A view is built when it comes near the window, so that a long report opens quickly.
addEventListener("DOMContentLoaded", () => {
  const watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      const stage = target.querySelector(".stage");
      stage.replaceChildren();
      VIEWS[target.dataset.kind](stage, JSON.parse(target.querySelector("script").textContent));
    }
  }, { rootMargin: "600px" });
  document.querySelectorAll(".view").forEach((view) => watcher.observe(view));
});
