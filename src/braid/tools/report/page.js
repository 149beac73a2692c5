// Lays out the sections that page.h describes, with the charts of charts.js.

// A spreadsheet would take text that starts with one of these signs for a formula.
function csvOf(chart) {
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"` : value;
  const ofSeries = (series) => series.points.map(([x, y]) => [series.detail || series.name, x, chart.y.rows[y] ?? y]);
  const ofMatrix = ({ label, values }) => {
    const n = Math.sqrt(values.length);
    return values.map((value, k) => [label, Math.floor(k / n), k % n, value]);
  };
  const rows = chart.matrices.length
    ? [["Matrix", "Row", "Column", "Value"], ...chart.matrices.flat().flatMap(ofMatrix)]
    : [["Series", chart.x.label, chart.y.label || "Runs"], ...chart.series.flatMap(ofSeries)];
  return rows.map((row) => row.map(cell).join(",") + "\n").join("");
}

function addMenu(parent, ariaLabel, entries) {
  const menu = html(parent, "select", { ariaLabel });
  for (const entry of entries) html(menu, "option", { textContent: entry, value: entry });
  return menu;
}

const redraws = [];

// Shows one of the charts at a time, with a menu for each way in which they differ.
function addFigure(parent, charts) {
  let [chart] = charts;
  const figure = html(parent, "figure", { className: chart.matrices.length ? "wide" : "" });
  const menus = chart.choice.map((_, i) => addMenu(figure, "Chart", new Set(charts.map((one) => one.choice[i]))));
  const holder = html(figure, "div"), caption = html(figure, "figcaption"), hidden = new Set();
  const draw = () => {
    menus.forEach((menu, i) => Object.assign(menu, { value: chart.choice[i], hidden: menu.length < 2 }));
    if (chart.matrices.length) drawMatrices(holder, chart);
    else drawChart(holder, chart, hidden);
  };
  menus.forEach((menu, i) => {
    menu.onchange = () => {
      const fitting = charts.filter((one) => one.choice[i] === menu.value);
      chart = fitting.find((one) => one.choice.every((entry, k) => entry === menus[k].value)) ?? fitting[0];
      draw();
    };
  });
  redraws.push(draw);
  draw();
  const offer = (extension, type, content) => {
    html(caption, "button", { textContent: `Save ${extension.toUpperCase()}` }).onclick = () => {
      const href = URL.createObjectURL(new Blob([content()], { type }));
      const download = `${chart.title.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.${extension}`;
      Object.assign(document.createElement("a"), { href, download }).click();
    };
  };
  offer("svg", "image/svg+xml", () => new XMLSerializer().serializeToString(holder.firstChild));
  offer("csv", "text/csv", () => csvOf(chart));
}

// A long list is folded, and made only when it is opened.
function addList(parent, count, noun, fill) {
  if (count <= 20) return fill(parent);
  const details = html(parent, "details");
  html(details, "summary", { textContent: `Show ${count} ${noun}` });
  details.addEventListener("toggle", () => fill(details), { once: true });
}

function addSection(section, id) {
  const parent = html(document.body, "section", { id });
  html(parent, "h2", { textContent: section.title });
  const [first, ...notes] = section.notes;
  if (first) html(parent, "p", { textContent: first });
  addList(parent, notes.length, "notes", (holder) => {
    for (const textContent of notes) html(holder, "p", { textContent });
  });
  if (section.table.length) {
    addList(html(parent, "div", { className: "table" }), section.table.length - 1, "rows", (holder) => {
      const table = html(holder, "table");
      section.table.forEach((cells, i) => {
        const row = html(table, "tr");
        for (const textContent of cells) html(row, i ? "td" : "th", { textContent });
      });
    });
  }
  const figures = new Map();
  for (const chart of section.charts) {
    const key = chart.figure || chart;
    figures.set(key, [...(figures.get(key) ?? []), chart]);
  }
  const holder = html(parent, "div", { className: "charts" });
  for (const charts of figures.values()) addFigure(holder, charts);
}

function addFindings(findings) {
  html(document.body, "h2", { textContent: "Findings" });
  const list = html(document.body, "ul", { id: "findings" });
  const add = (holder, texts) => texts.forEach((textContent) => html(holder, "li", { textContent }));
  add(list, findings.length ? findings.slice(0, 20) : ["These runs compare nothing yet. The last section says what each comparison needs."]);
  addList(list, findings.length - 20, "more", (holder) => add(holder, findings.slice(20)));
}

// A menu for each trait, which acts on all charts.
function addFilters(sections) {
  const traits = new Map();
  for (const series of sections.flatMap((section) => section.charts.flatMap((chart) => chart.series))) {
    for (const [trait, value] of Object.entries(series.traits)) traits.set(trait, (traits.get(trait) ?? new Set()).add(value));
  }
  const bar = html(document.body, "div", { id: "filters" });
  for (const [trait, values] of traits) {
    const menu = addMenu(html(bar, "label", { textContent: `${trait} ` }), trait, ["all", ...values]);
    menu.onchange = () => {
      if (menu.selectedIndex) filters.set(trait, menu.value);
      else filters.delete(trait);
      for (const redraw of redraws) redraw();
    };
  }
}

const report = JSON.parse(document.getElementById("report").textContent);
document.title = `${report.title} · Braid report`;
html(document.body, "h1", { textContent: report.title });
html(document.body, "p", {
  textContent: `A report by Braid ${report.version}. Losses are in nats a token. Point at a chart for its values; click a legend's entry to hide it.`,
});
addFindings(report.findings);
const contents = html(document.body, "nav");
addFilters(report.sections);
report.sections.forEach((section, i) => {
  html(contents, "a", { href: `#section-${i}`, textContent: section.title });
  addSection(section, `section-${i}`);
});
