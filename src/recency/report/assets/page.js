// What all views share. Text enters the page only as text nodes, never as markup.
"use strict";

const VIEWS = {}; // For each kind of view, the function that builds it from its stage and data.
const OPENERS = new Map(); // For each item's name without its text, the function that shows it.
const dark = matchMedia("(prefers-color-scheme: dark)");

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== null) made.setAttribute(name, value);
  }
  // After Back, a browser would put an old choice into a control without telling its picture.
  if (made.form !== undefined) made.setAttribute("autocomplete", "off");
  made.append(...children);
  return made;
}

// An element whose direction is that of most of its letters, since the first may be a foreign word.
function written(tag, text, attributes = {}, ...children) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  const backwards = count(/[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}]/gu);
  const dir = 2 * backwards > count(/\p{L}/gu) ? "rtl" : "ltr";
  return element(tag, { dir, ...attributes }, ...(children.length ? children : [text]));
}

// The training text is in a file beside the page, which may be absent, or left from another report.
function privateText() {
  const own = document.querySelector("script[data-key]")?.dataset.key;
  return own && window.TEXT?.key === own ? window.TEXT : null;
}

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const fixed = (value) => value.toFixed(3);
const interval = (row) => `${fixed(row.accuracy)} [${fixed(row.ci_low)}, ${fixed(row.ci_high)}]`;

// Vega reads some strings of a specification as expressions, so users' labels stay out of it. Data
// carry a label's place in a list, and this parameter turns that back into the label.
const labelled = (name, labels) => ({ name, value: labels });
const places = (labels) => labels.map((_, place) => place);

// A view brings its cohorts' colours, which on a light page are those of the static figures.
function cohortColour(cohorts, colours) {
  return {
    field: "place",
    type: "nominal",
    scale: { domain: places(cohorts), range: dark.matches ? colours.dark : colours.light },
    legend: {
      title: null, labelExpr: "cohorts[datum.value]", symbolOpacity: 1, labelLimit: 90,
      symbolLimit: 24, columns: Math.ceil(Math.min(cohorts.length, 24) / 12),
    },
  };
}

const REACH = 24; // pixels

// A Vega-Lite chart that is drawn again when its width or the colour scheme changes.
class Chart {
  constructor(specify, { renderer = "svg", onclick = null, attributes = {} } = {}) {
    Object.assign(this, { specify, renderer, onclick, queue: Promise.resolve() });
    this.element = element("div", { class: "chart", ...attributes });
    this.element.chart = this;
    this.element.addEventListener("click", (event) => {
      const datum = this.onclick && this.view && this.nearest(event);
      if (datum) this.onclick(datum);
    });
    dark.addEventListener("change", () => this.draw());
    new ResizeObserver(() => this.fit()).observe(this.element);
  }

  // Draw the chart unless it already has its element's width, and say when that is done.
  fit() {
    if (this.element.clientWidth !== this.width) this.draw();
    return this.queue;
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
  }

  // The datum of the first layer's mark that is nearest to a click, since a finger misses a point.
  nearest({ clientX, clientY }) {
    const box = this.element.querySelector("svg, canvas").getBoundingClientRect();
    const [[left, top], padding] = [this.view.origin(), this.view.padding()];
    const [x, y] = [clientX - box.x - left - padding.left, clientY - box.y - top - padding.top];
    const marks = (item) => (item.role === "mark" && item.marktype !== "group" ? [item] : (item.items ?? []).flatMap(marks));
    let [best, least] = [null, REACH];
    for (const item of marks(this.view.scenegraph().root)[0]?.items ?? []) {
      const gap = Math.hypot(item.x - x, item.y - y);
      if (gap < least) [best, least] = [item.datum, gap];
    }
    return best;
  }
}

// Paper cannot be unfolded, so caveats and further claims are opened for printing.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open], :has(> pre))")];
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

// Views are built one at a time from the top, so that a long report opens quickly and still prints
// whole. One that comes near the window does not wait for its turn.
addEventListener("DOMContentLoaded", async () => {
  const text = privateText();
  for (const note of document.querySelectorAll("[data-text]")) note.hidden = (note.dataset.text === "shown") !== Boolean(text);
  for (const cell of text ? document.querySelectorAll(".verdicts tbody th") : []) {
    const own = text.cells?.[cell.closest("section")?.id]?.[cell.textContent];
    const name = cell.textContent;
    const onclick = () => {
      build(document.querySelector('.view[data-kind="items"]'));
      OPENERS.get(name)?.();
    };
    if (own) cell.replaceChildren(written("button", own, { class: "text link", onclick }));
  }

  const waiting = new Set(document.querySelectorAll(".view"));
  function build(view) {
    if (!waiting.delete(view)) return;
    const stage = view.querySelector(".stage");
    stage.replaceChildren();
    VIEWS[view.dataset.kind](stage, JSON.parse(view.querySelector("script").textContent));
  }
  const watcher = new IntersectionObserver((entries) => {
    entries.filter((entry) => entry.isIntersecting).forEach((entry) => build(entry.target));
  }, { rootMargin: "600px" });
  waiting.forEach((view) => watcher.observe(view));
  for (const view of waiting) {
    build(view);
    await Promise.all([...view.querySelectorAll(".chart")].map(({ chart }) => chart.fit?.()));
    await new Promise((resume) => setTimeout(resume));
  }
});
