// A panel that matplotlib drew, with marks that answer to a pointer.
"use strict";

const PIXELS = [0.85, 1.3]; // The least and the most that a point of the drawing takes on screen.
let drawings = 0;

class Drawing {
  // Each mark has `x` and `y` in the data's units, and the `tip` to show for it.
  constructor({ onclick = null, attributes = {} } = {}) {
    this.marks = [];
    this.element = element("div", { class: "chart drawing", ...attributes });
    this.element.chart = this;
    answerPointer(this, onclick);
  }

  show(drawn, marks = []) {
    Object.assign(this, { drawn, marks });
    this.element.innerHTML = drawn.svg; // matplotlib has escaped its labels.
    this.svg = this.element.querySelector("svg");
    const width = this.svg.viewBox.baseVal.width;
    this.svg.style.cssText = `min-width: ${PIXELS[0] * width}px; max-width: ${PIXELS[1] * width}px`;
    // Drawings number their parts alike, and a page may have each id once.
    const own = `-${++drawings}`;
    for (const part of this.svg.querySelectorAll("[id]")) [part.dataset.part, part.id] = [part.id, `drawn${own}-${part.id}`];
    for (const part of this.svg.querySelectorAll("use, [clip-path]")) {
      const name = part.hasAttribute("clip-path") ? "clip-path" : "xlink:href";
      part.setAttribute(name, part.getAttribute(name).replace("#", `#drawn${own}-`));
    }
  }

  // Where a point of the data lies, in the drawing's own units and on the screen.
  inside(x, y) {
    const along = (value, [low, high, from, to]) => from + ((value - low) / (high - low)) * (to - from);
    return new DOMPoint(along(x, this.drawn.x), along(y, this.drawn.y));
  }

  onScreen(x, y, matrix = this.svg.getScreenCTM()) {
    return this.inside(x, y).matrixTransform(matrix);
  }

  nearest({ clientX, clientY }) {
    const matrix = this.svg.getScreenCTM();
    let [best, least] = [null, REACH];
    for (const mark of this.marks) {
      const { x, y } = this.onScreen(mark.x, mark.y, matrix);
      const gap = Math.hypot(x - clientX, y - clientY);
      if (gap < least) [best, least] = [mark, gap];
    }
    return best;
  }

  // Outline the cell of a heat map whose middle is at (x, y).
  outline(x, y) {
    const [a, b] = [this.inside(x - 0.5, y - 0.5), this.inside(x + 0.5, y + 0.5)];
    const path = this.svg.querySelector(".outline") ?? document.createElementNS(this.svg.namespaceURI, "path");
    path.setAttribute("class", "outline");
    path.setAttribute("d", `M${a.x} ${a.y}H${b.x}V${b.y}H${a.x}Z`);
    this.svg.append(path);
  }
}
