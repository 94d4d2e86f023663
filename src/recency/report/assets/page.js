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

// The page has one tooltip. It goes as soon as what lies under it may have changed.
const tip = element("div", { class: "tip", hidden: "" });
let hasMoved = () => true;
function showTip(lines, event) {
  tip.hidden = !lines;
  if (!lines) return;
  const { target } = event;
  const place = () => JSON.stringify(target.getBoundingClientRect());
  const shownAt = place();
  hasMoved = () => place() !== shownAt;
  tip.replaceChildren(...lines.map((line) => written("div", line)));
  document.body.append(tip);
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 12, innerHeight - tip.offsetHeight))}px`;
}
for (const type of ["resize", "keydown", "input", "pointerdown"]) addEventListener(type, () => showTip(null), true);
// A scroll is announced a frame late, so it may be one that ended before the tooltip came.
addEventListener("scroll", () => hasMoved() && showTip(null), true);

// Make a picture name the mark that is nearest to the pointer, and open that same mark on a click.
function answerPointer(picture, onclick) {
  for (const type of ["mousemove", "click"]) {
    picture.element.addEventListener(type, (event) => {
      const mark = picture.nearest(event);
      if (mark && type === "click") onclick?.(mark);
      showTip(mark?.tip, event);
    });
  }
  picture.element.addEventListener("mouseleave", () => showTip(null));
}

// A Vega-Lite chart that is drawn again when its width or the colour scheme changes.
class Chart {
  constructor(specify, { renderer = "svg", onclick = null, attributes = {} } = {}) {
    Object.assign(this, { specify, renderer, queue: Promise.resolve() });
    this.element = element("div", { class: "chart", ...attributes });
    this.element.chart = this;
    if (onclick) answerPointer(this, onclick);
    else this.element.addEventListener("mouseleave", () => showTip(null));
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
    const tooltip = (_, event, __, value) => showTip(value && Object.entries(value).map((pair) => pair.join(": ")), event);
    const options = { actions: false, renderer: this.renderer, config, tooltip };
    const holder = element("div");
    const { view } = await vegaEmbed(holder, { ...size, ...this.specify(this.width) }, options);
    this.view?.finalize();
    this.element.replaceChildren(holder);
    this.view = view;
  }

  // The datum of the first layer's mark that is nearest to the pointer, since a finger misses a point.
  nearest({ clientX, clientY }) {
    if (!this.view) return null;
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

// Paper cannot be unfolded, so caveats and further claims are opened for printing. Shipped results are not.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open], #folded, :has(> pre))")];
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

// Views are built one at a time from the top, so that a long report opens quickly and still prints
// whole. One that comes near the window does not wait for its turn.
addEventListener("DOMContentLoaded", async () => {
  const text = privateText();
  for (const note of document.querySelectorAll("[data-text]")) note.hidden = (note.dataset.text === "shown") !== Boolean(text);
  // Each mention of a row opens it. In a list, the row's own text stands in its place if that is here.
  for (const cell of document.querySelectorAll(".verdicts tbody :is(th, td)")) {
    const own = text?.cells?.[cell.closest("section")?.id]?.[cell.textContent];
    for (const node of [...cell.childNodes].filter((child) => child.nodeType === Node.TEXT_NODE)) {
      node.replaceWith(...node.data.split(/([Rr]ow \d+ of scores\.csv)/).map((part, at) => {
        const onclick = () => {
          build(document.querySelector('.view[data-kind="items"]'));
          OPENERS.get(`R${part.slice(1)}`)?.();
        };
        return at % 2 ? written("button", own ?? part, { class: "text link", onclick }) : part;
      }));
    }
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
