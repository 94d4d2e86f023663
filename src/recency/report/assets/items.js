// Entities or documents: a point for each, the chosen one in full, and a table to search and sort.
"use strict";

VIEWS.items = (stage, { columns, x, y, text, key: own, cohorts, by = "cohort", groups = cohorts, colours, rows, dated = false, named = false, trend = [] }) => {
  const PAGE = 8;
  const titles = new Map(columns);
  const name = columns[0][0];
  if (named) columns = columns.filter(([key]) => key !== x); // It would only repeat the cohort.
  const { shade = "", rows: texts = [] } = privateText()?.views[own] ?? {};
  rows.forEach((row, id) => {
    OPENERS.set(row[name], () => open(row));
    Object.assign(row, texts[id], { id });
    if (row.lengths) row[name] = opening(row);
  });

  // Conversations may share their prompt, so a document is named by the start of its scored text.
  function opening(row) {
    const first = row.nats.findIndex((nats) => nats !== null);
    const skipped = first > 1 ? row.lengths.slice(0, first).reduce((a, b) => a + b) : 0;
    const start = Array.from(row[text].slice(0, 2 * (skipped + 80))).slice(skipped, skipped + 80);
    return (skipped ? "…" : "") + start.join("").replace(/\s+/g, " ");
  }

  function shown(row, key) {
    const value = row[key];
    if (typeof value !== "number") return value ?? "";
    if (key === x && dated) return new Date(1000 * value).toISOString().replace(/(T00:00:00)?\.\d+Z/, "");
    if (key === x && key === "time" || Number.isInteger(value)) return String(value);
    return key === "lr" ? value.toExponential(2) : fixed(value);
  }

  let [chosen, page, sorting, matching] = [rows[0], 0, null, rows];
  const position = (value) => (dated ? 1000 * value : value);
  const spread = (row) => (named ? ((row.id * 0.618) % 1 - 0.5) / 2 : 0); // within a cohort's column
  const placed = (row) => row[x] !== null && row[y] !== null;
  const across = (row) => position(row[x]) + spread(row);
  // The axes span all rows, so that they stay still during a search.
  const [xs, ys] = [across, (row) => row[y]].map((read) => {
    const values = rows.filter(placed).map(read).sort((a, b) => a - b);
    return { domain: [values[0], values.at(-1)], zero: false, nice: false, padding: 8 };
  });
  const chart = new Chart((width) => {
    const values = matching.filter(placed).map((row) => {
      const tip = columns.map(([key, title]) => `${title}: ${shown(row, key)}`);
      if (!shade && row[text]) tip.push(...row[text].split("\n"));
      return { id: row.id, x: across(row), y: row[y], place: groups.indexOf(row[by]), tip };
    });
    const along = dated ? { type: "temporal", scale: { type: "utc", domain: xs.domain, padding: 8 } } : { type: "quantitative", scale: xs };
    const ticks = named
      ? { values: places(cohorts), labelExpr: "columns[datum.value]", labelOverlap: true, grid: false }
      : { tickCount: Math.ceil(width / 110) };
    const shapes = groups.length <= 3 && { shape: { ...cohortColour(groups, colours), scale: { domain: places(groups) } } };
    const mean = { data: { values: trend.map((row) => ({ x: position(row.x), y: row.y })) } };
    return {
      height: 250,
      data: { values },
      params: [labelled("cohorts", groups), labelled("columns", cohorts), { name: "chosen", value: chosen?.id ?? -1 }],
      encoding: {
        x: { field: "x", title: titles.get(x), axis: ticks, ...along },
        y: { field: "y", type: "quantitative", title: titles.get(y), scale: ys },
      },
      layer: [
        {
          mark: { type: "point", filled: true, size: values.length > 1000 ? 16 : 36, opacity: 0.6, cursor: "pointer" },
          encoding: { color: cohortColour(groups, colours), ...shapes },
        },
        { ...mean, mark: { type: "line", color: themed("text"), strokeWidth: 2 } },
        {
          transform: [{ filter: "datum.id === chosen" }],
          mark: { type: "point", size: 160, fill: null, stroke: themed("text"), opacity: 1 },
        },
      ],
    };
  }, {
    renderer: "canvas",
    onclick: ({ id }) => rows[id] && open(rows[id]),
    attributes: { role: "img", "aria-label": `${titles.get(y)} against ${titles.get(x)}. The table below has the same rows.` },
  });

  // `lengths` counts each token's characters, and `nats` has its value in hundredths, or null.
  function shaded(row) {
    const characters = Array.from(row[text]);
    let start = 0;
    return row.lengths.map((length, token) => {
      const [piece, nats] = [characters.slice(start, (start += length)).join(""), row.nats[token]];
      if (nats === null) return element("span", { class: "unscored", title: "not scored" }, piece);
      const style = `--weight: ${Math.min(1, Math.abs(nats) / row.reach)}`;
      return element("span", { class: nats < 0 ? "rose" : "fell", style, title: `${shade}: ${(nats / 100).toFixed(2)} nats` }, piece);
    });
  }

  const detail = element("div", { class: "detail", tabindex: 0, "aria-live": "polite" });
  function choose(row) {
    chosen = row;
    if (!row) return detail.replaceChildren();
    const facts = columns.slice(row.lengths ? 1 : 0)
      .flatMap(([key, title], at) => [`${at ? " · " : ""}${title}: `, written("bdi", shown(row, key))]);
    if (row.lengths) row.reach = Math.max(100, ...row.nats.map(Math.abs));
    const body = row.lengths ? shaded(row) : [row[text] ?? ""];
    detail.replaceChildren(element("p", { class: "note" }, ...facts), written("p", row[text] ?? "", { class: "text" }, ...body));
    chart.set({ chosen: row.id });
    for (const line of lines.children) line.toggleAttribute("aria-current", line.dataset.id === String(row.id));
  }

  function open(row) {
    choose(row);
    detail.scrollIntoView({ block: "nearest" });
  }

  const [lines, count] = [element("tbody"), element("span", { class: "count", "aria-live": "polite" })];
  const turn = (step, label) => element("button", { onclick: () => list(page + step) }, label);
  function list(wanted) {
    page = Math.max(0, Math.min(wanted, Math.ceil(matching.length / PAGE) - 1));
    const some = matching.slice(page * PAGE, (page + 1) * PAGE);
    count.textContent = some.length ? `${page * PAGE + 1} to ${page * PAGE + some.length} of ${matching.length}` : "Nothing matches";
    lines.replaceChildren(...some.map((row) => element(
      "tr", { "data-id": row.id, "aria-current": row === chosen ? "" : null, onclick: () => open(row) },
      element("td", {}, written("button", row[name])),
      ...columns.slice(1).map(([key, title]) => written("td", shown(row, key), { "data-column": title })),
    )));
  }

  // A search ignores case and accents. The very name comes first, then whole words, then parts of words.
  const folded = (words) => words.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ");
  function found(typed) {
    if (!typed) return [...rows];
    const sought = folded(typed);
    const whole = new RegExp(`(?<![\\p{L}\\p{N}])${sought.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")}(?![\\p{L}\\p{N}])`, "u");
    const labels = columns.map(([key]) => key).filter((key) => key.startsWith("label"));
    const words = (row) => [row.lengths ? "" : row[name], row[text], ...labels.map((key) => row[key])].join(" ");
    const hits = rows.filter((row) => (row.folded ??= folded(words(row))).includes(sought));
    const rank = (row) => (folded(row[name]) === sought ? 0 : whole.test(row.folded) ? 1 : 2);
    return hits.map((row) => [rank(row), row]).sort((a, b) => a[0] - b[0]).map(([, row]) => row);
  }

  const collator = new Intl.Collator(undefined, { numeric: true, ignorePunctuation: true });
  function refresh() {
    matching = found(search.value.trim());
    if (sorting) {
      const value = (row) => (sorting.key === "cohort" ? cohorts.indexOf(row.cohort) : row[sorting.key] ?? -Infinity);
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
      matching.sort((a, b) => sorting.sign * compare(value(a), value(b)));
    }
    list(0);
  }

  const headings = columns.map(([key, title]) => {
    const onclick = () => {
      sorting = { key, sign: sorting?.key === key ? -sorting.sign : 1 };
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
      refresh();
    };
    const heading = element("th", { scope: "col" }, element("button", { onclick }, title));
    return heading;
  });
  let typing;
  const oninput = () => {
    refresh();
    choose(search.value.trim() ? found(search.value.trim())[0] : chosen ?? matching[0]);
    clearTimeout(typing);
    typing = setTimeout(() => chart.draw(), 250);
  };
  const search = element("input", { type: "search", oninput });
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), lines);
  stage.append(
    element("div", { class: "pair" }, chart.element, detail),
    element("div", { class: "controls" }, element("label", {}, "Search ", search), turn(-1, "Previous"), turn(1, "Next"), count),
    element("div", { class: "listing" }, table),
  );
  list(0);
  choose(chosen);
};
