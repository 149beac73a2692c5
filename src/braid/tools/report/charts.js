// Draws the charts that page.h describes. All text goes in as text nodes, never as markup.
"use strict";

// Okabe and Ito's colours, which readers with any common colour blindness tell apart.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"];
const DASHES = ["none", "7 3", "2 3", "9 3 2 3", "14 4"];
const FONT = "Helvetica, Arial, sans-serif";
const WIDTH = 560, LEFT = 68, RIGHT = WIDTH - 20, TOP = 36, HEIGHT = 250, ROW = 42;

function html(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function svg(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const ruler = document.createElement("canvas").getContext("2d");
function widthOf(text, font = "12px") {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

// Shortens a name in the middle, since names differ at their ends.
function fitted(text, room, font) {
  const letters = [...text];
  for (let half = letters.length >> 1; half > 0 && widthOf(text, font) > room; --half) {
    text = letters.slice(0, half).join("") + "…" + letters.slice(-half).join("");
  }
  return text;
}

function format(value, digits = 6) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return (+value.toPrecision(digits)).toExponential();
  const power = size < 1e4 ? 0 : Math.floor(Math.log10(size) / 3);
  return +(value / 1000 ** power).toPrecision(digits) + ["", "k", "M", "G", "T"][power];
}

function roundNumbers(low, high, whole) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 7));
  const step = Math.max(whole ? 1 : 0, [1, 2, 5, 10].find((m) => m * unit * 7 >= high - low) * unit);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

// Maps values to the pixels from `from` to `to`.
function makeScale(spec, values, from, to, margin) {
  const warp = spec.is_log ? Math.log10 : (value) => value;
  const unwarp = spec.is_log ? (value) => 10 ** value : (value) => value;
  const all = [...values, ...spec.spans].map(warp);
  const least = all.reduce((a, b) => Math.min(a, b), all[0] ?? 0);
  const most = all.reduce((a, b) => Math.max(a, b), all[0] ?? 0);
  const flat = most - least <= 1e-9 * Math.abs(most);
  const pad = flat ? Math.abs(most) / 20 || 1 : margin * (most - least);
  const low = least === 0 && !spec.is_log && !flat ? 0 : least - pad, high = most + pad;
  let ticks = roundNumbers(unwarp(low), unwarp(high), !spec.is_log && all.every(Number.isInteger) && !flat);
  if (spec.is_log && high - low > 0.7) {
    const decades = roundNumbers(Math.floor(low), Math.ceil(high), true);
    ticks = decades.flatMap((d) => (high - low > 2.5 ? [1] : [1, 2, 5]).map((m) => m * 10 ** d));
  }
  if (spec.ticks.length) ticks = [...new Set(spec.ticks)];
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: ticks.filter((tick) => warp(tick) >= low - 1e-9 && warp(tick) <= high + 1e-9),
  };
}

// Gives each point its position, and in a stacked series also its base.
function stack(all) {
  const reached = new Map();
  return all.map((series) => ({
    ...series,
    spots: series.points.map(([x, y]) => {
      const spot = { x, y, x0: x, y0: y, values: [x, y] };
      if (series.style === "area") reached.set(x, (spot.y = (spot.y0 = reached.get(x) ?? 0) + y));
      if (series.style === "bar") reached.set(y, (spot.x = (spot.x0 = reached.get(y) ?? 0) + x));
      return spot;
    }),
  }));
}

// Around a line, a band is an area; around dots, a bar at each.
function drawBand(parent, { band, style }, colour, x, y) {
  if (style === "line" && band.length > 1) {
    const edge = (side) => band.map((range) => `${x(range[0]).toFixed(1)},${y(range[side]).toFixed(1)}`);
    return svg(parent, "polygon", { points: [...edge(1), ...edge(2).reverse()].join(" "), fill: colour, opacity: 0.13 });
  }
  for (const [at, low, high] of band) svg(parent, "line", { x1: x(at), x2: x(at), y1: y(low), y2: y(high), stroke: colour });
}

const isLine = (style) => ["line", "fit", "dashed"].includes(style);

function drawSeries(parent, series, x, y) {
  const colour = COLOURS[series.colour % COLOURS.length];
  const { style, spots } = series;
  if (series.band?.length) drawBand(parent, series, colour, x, y);
  const path = (list, key) => list.map((s) => `${x(s.x).toFixed(1)},${y(s[key]).toFixed(1)}`).join(" ");
  if (style === "area") {
    svg(parent, "polygon", { points: `${path(spots, "y")} ${path([...spots].reverse(), "y0")}`, fill: colour });
  } else if (isLine(style)) {
    const dashes = style === "dashed" ? "5 4" : DASHES[series.dashes % DASHES.length];
    svg(parent, "polyline", {
      points: path(spots, "y"), fill: "none", stroke: colour, "stroke-width": 1.4, "stroke-dasharray": dashes,
    });
  }
  for (const spot of spots) {
    if (style === "bar") {
      svg(parent, "rect", {
        x: x(spot.x0), y: y(spot.y) - 8, width: x(spot.x) - x(spot.x0), height: 16, fill: colour, stroke: "#fff",
      });
    } else if (style === "cross") {
      svg(parent, "path", { d: `M${x(spot.x) - 5} ${y(spot.y) - 5}l10 10m0 -10l-10 10`, stroke: colour, "stroke-width": 2 });
    } else if (style === "dots" || style === "ring" || (style === "line" && spots.length <= 12)) {
      svg(parent, "circle", {
        cx: x(spot.x), cy: y(spot.y), r: { line: 2, dots: 3, ring: 4.5 }[style], stroke: colour, fill: style === "ring" ? "none" : colour,
      });
    }
  }
}

// Returns a function that writes labels from left to right, and leaves out any that would overlap.
function labelWriter(root, y) {
  let reached = -Infinity;
  return (x, label) => {
    if (x < reached) return;
    svg(root, "text", { x, y }, label);
    reached = x + widthOf(label) + 6;
  };
}

function drawAxes(root, chart, x, y, bottom) {
  const grid = (x1, y1, x2, y2, stroke = "#e6e6e6") => svg(root, "line", { x1, y1, x2, y2, stroke });
  const centred = { "text-anchor": "middle" };
  const write = labelWriter(root, bottom + 16);
  for (const tick of [...x.ticks].sort((a, b) => a - b)) {
    grid(x.at(tick), chart.y.rows.length ? bottom + 4 : TOP, x.at(tick), bottom);
    write(x.at(tick) - widthOf(format(tick)) / 2, format(tick));
  }
  for (const tick of y.ticks) {
    grid(LEFT, y.at(tick), RIGHT, y.at(tick));
    svg(root, "text", { x: LEFT - 6, y: y.at(tick) + 4, "text-anchor": "end" }, format(tick));
  }
  grid(LEFT, bottom, RIGHT, bottom, "#555");
  svg(root, "text", { x: (LEFT + RIGHT) / 2, y: bottom + 35, ...centred }, chart.x.label);
  svg(root, "text", { transform: `translate(13 ${(TOP + bottom) / 2}) rotate(-90)`, ...centred }, chart.y.label);
}

function drawLabels(root, chart, x, y, bottom) {
  const write = labelWriter(root, TOP - 1);
  for (const [at, label] of chart.marks) {
    svg(root, "line", { x1: x.at(at), x2: x.at(at), y1: TOP, y2: bottom, stroke: "#555" });
    write(Math.min(x.at(at) + 3, WIDTH - widthOf(label)), label);
  }
  chart.y.rows.forEach((label, row) => {
    const halo = { stroke: "#fff", "stroke-width": 3, "paint-order": "stroke" };
    svg(root, "text", { x: LEFT, y: y.at(row) - 13, ...halo }, fitted(label, RIGHT - LEFT));
  });
}

// Draws a legend of the colours, then one of the dashes, and returns the y at which they end.
function drawLegend(root, all, hidden, top, redraw) {
  for (const key of ["name", "dashes_name"]) {
    let left = LEFT;
    const likes = new Map(all.filter((series) => series[key]).reverse().map((series) => [series[key], series]));
    const names = [...new Set(all.map((series) => series[key]).filter(Boolean))];
    if (key === "dashes_name" && names.length < 2) continue;
    if (key === "dashes_name") names.sort((a, b) => likes.get(a).dashes - likes.get(b).dashes);
    for (const name of names) {
      const label = fitted(name, RIGHT - LEFT - 32), width = widthOf(label) + 46;
      if (left > LEFT && left + width > WIDTH) [left, top] = [LEFT, top + 18];
      const entry = svg(root, "g", {
        class: "legend", transform: `translate(${left} ${top})`, opacity: hidden.has(name) ? 0.3 : 1, cursor: "pointer",
      });
      const like = { ...likes.get(name), band: [] };
      if (key === "dashes_name") Object.assign(like, { colour: 7, style: "line" });
      else if (like.dashes_name) like.dashes = 0;
      const isFilled = like.style === "area" || like.style === "bar";
      const xs = isFilled ? [20] : isLine(like.style) ? [0, 27] : [14];
      const spots = xs.map((x) => ({ x, x0: 8, y: -4 }));
      drawSeries(entry, { ...like, style: isFilled ? "bar" : like.style.replace("line", "fit"), spots }, (v) => v, (v) => v);
      svg(entry, "text", { x: 32 }, label);
      entry.onclick = () => redraw(hidden.delete(name) || hidden.add(name));
      left += width;
    }
    if (names.length) top += 18;
  }
  return top - 8;
}

function showValuesOnHover(root, chart, shown, x, y) {
  const tip = document.getElementById("tip");
  const ring = svg(root, "circle", { r: 5, fill: "none", stroke: "#000", visibility: "hidden" });
  const gap = (at, a, b) => Math.max(0, Math.min(a, b) - at, at - Math.max(a, b));
  root.onpointerleave = () => {
    tip.hidden = true;
    ring.setAttribute("visibility", "hidden");
  };
  root.onpointermove = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(root.getScreenCTM().inverse());
    let best = { distance: 40 };
    for (const series of shown) {
      for (const spot of series.spots) {
        const distance = Math.hypot(gap(at.x, x(spot.x0), x(spot.x)), gap(at.y, y(spot.y0), y(spot.y)));
        if (distance < best.distance) best = { distance, series, spot };
      }
    }
    if (!best.spot) return root.onpointerleave();
    const { series, spot } = best;
    const vertical = chart.y.rows[spot.y] ?? `${chart.y.label}: ${format(spot.values[1])}`;
    tip.textContent = `${series.detail || series.name}\n${chart.x.label}: ${format(spot.values[0])}\n${vertical}`;
    tip.hidden = false;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
    ring.setAttribute("cx", x((spot.x0 + spot.x) / 2));
    ring.setAttribute("cy", y((spot.y0 + spot.y) / 2));
    ring.setAttribute("visibility", "visible");
  };
}

function startDrawing(holder, chart, width) {
  holder.replaceChildren();
  const root = svg(holder, "svg", { "font-family": FONT, "font-size": 12, role: "img", "aria-label": chart.title });
  svg(root, "rect", { width: "100%", height: "100%", fill: "#fff" });
  const title = fitted(chart.title, width - LEFT, "bold 14px");
  svg(root, "text", { x: LEFT, y: 16, "font-size": 14, "font-weight": "bold" }, title);
  return root;
}

function setSize(root, width, height) {
  for (const [name, value] of Object.entries({ width, height, viewBox: `0 0 ${width} ${height}` })) {
    root.setAttribute(name, value);
  }
}

// The values that the y axis must show.
function heightsOf(chart, shown) {
  return shown.flatMap((series) => {
    const from = chart.settles ? series.spots.at(-1).x / 10 : -Infinity;
    const bounds = series.band.filter(([at]) => at >= from).flatMap((range) => range.slice(1));
    return [...series.spots.filter((spot) => spot.x >= from).map((spot) => spot.y), ...bounds];
  });
}

const filters = new Map(); // The value that each trait must have, in a series that has the trait.
const passes = (series) => [...filters].every(([trait, value]) => (series.traits[trait] ?? value) === value);

function drawChart(holder, chart, hidden) {
  const root = startDrawing(holder, chart, WIDTH);
  const all = chart.series.filter(passes);
  const shown = stack(all.filter((series) => !hidden.has(series.name) && !hidden.has(series.dashes_name)));
  const rows = chart.y.rows.length, bottom = TOP + (rows ? rows * ROW : HEIGHT);
  const isFilled = shown.some((series) => series.style === "area" || series.style === "bar");
  const xs = shown.flatMap((series) => series.spots.map((spot) => spot.x));
  const x = makeScale(chart.x, xs, LEFT, RIGHT, isFilled ? 0 : 0.03);
  const y = rows
    ? { at: (row) => TOP + row * ROW + 24, ticks: [] }
    : makeScale(chart.y, heightsOf(chart, shown), bottom, TOP, 0.05);
  drawAxes(root, chart, x, y, bottom);
  // An inner svg clips what lies beyond the axis.
  const frame = { y: TOP, width: WIDTH, height: bottom - TOP, viewBox: `0 ${TOP} ${WIDTH} ${bottom - TOP}` };
  const data = svg(root, "svg", { class: "data", ...frame });
  for (const series of shown) drawSeries(data, series, x.at, y.at);
  drawLabels(root, chart, x, y, bottom);
  setSize(root, WIDTH, drawLegend(root, all, hidden, bottom + 58, () => drawChart(holder, chart, hidden)));
  showValuesOnHover(root, chart, shown, x.at, y.at);
}

// Positive entries are blue and negative ones orange, the deeper the larger within their matrix.
function drawMatrices(holder, chart) {
  const SIDE = 156, PITCH = SIDE + 20, width = 2 * WIDTH;
  const root = startDrawing(holder, chart, width);
  chart.matrices.forEach((row, i) => row.forEach(({ label, values }, j) => {
    const map = svg(root, "g", { class: "data", transform: `translate(${LEFT + j * PITCH} ${TOP + 14 + i * (PITCH + 10)})` });
    const n = Math.sqrt(values.length), cell = SIDE / n, most = Math.max(...values.map(Math.abs)) || 1;
    svg(map, "text", { y: -5 }, label);
    values.forEach((value, k) => {
      const x = (k % n) * cell, y = Math.floor(k / n) * cell, depth = Math.abs(value) / most;
      const size = Math.abs(value), text = value === null ? "" : size < 10 ? value.toFixed(2) : size < 1e4 ? value.toFixed(0) : value.toExponential(0);
      const paint = { fill: COLOURS[value < 0 ? 1 : 0], "fill-opacity": depth, stroke: "#ddd" };
      svg(svg(map, "rect", { x, y, width: cell, height: cell, ...paint }), "title", {}, value === null ? "" : format(value));
      const ink = { "text-anchor": "middle", "font-size": 11, fill: depth > 0.6 ? "#fff" : "#000", "pointer-events": "none" };
      if (n <= 5) svg(map, "text", { x: x + cell / 2, y: y + cell / 2 + 4, ...ink }, text);
    });
  }));
  setSize(root, width, TOP + chart.matrices.length * (PITCH + 10));
}

