// A panel of curves, whose points give their values.
"use strict";

VIEWS.curves = (stage, { drawn, marks, legend }) => {
  const drawing = new Drawing();
  drawing.show(drawn, marks);
  // The legend is ordinary text, so that it has room for any number of labels in any script.
  const entries = legend.map(([name, light, dark]) =>
    element("li", { style: `--light: ${light}; --dark: ${dark}` }, written("bdi", name)));
  stage.append(drawing.element, element("ul", { class: "legend" }, ...entries));
};
