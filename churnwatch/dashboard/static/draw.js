// Tables and charts. Text only ever enters the page as text nodes.

export function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export const empty = (text) => make("div", "empty", text);
export const count = (n) => n.toLocaleString("en", n >= 1e5 ? { notation: "compact", maximumFractionDigits: 1 } : { maximumFractionDigits: 0 });
export const percent = (share, digits = 0) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);
export const moment = (iso) => (iso ? iso.slice(0, 16).replace("T", " ") : "–");

export function table(titles, rows, whenEmpty) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  return rows.length ? make("table", "", row("th", titles), ...rows.map((cells) => row("td", cells))) : empty(whenEmpty);
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// `series` maps names to lists of [x, y].
export function chart(series, { bars = false, top, xText = String, yText = count, height = 170, whenEmpty = "Waiting for a window to close" }) {
  const points = Object.values(series).flat();
  if (points.length < 2) return empty(whenEmpty);
  const [left, right, roof, floor] = [40, 312, 8, height - 20];
  const xs = points.map(([x]) => x), low = Math.min(...xs), high = Math.max(...xs);
  const least = yText === count ? 2 : 0;  // so that the middle line is a whole number
  const highest = Math.max(least, ...points.map(([, y]) => y)) || 1, step = 2 * 10 ** Math.floor(Math.log10(highest / 2));
  const ceiling = top ?? Math.ceil(highest / step) * step;
  const width = bars ? (right - left) / points.length : 0;
  const atX = (x) => left + ((right - left - width) * (x - low)) / (high - low || 1);
  const atY = (y) => floor - ((floor - roof) * y) / ceiling;
  const svg = shape("svg", { viewBox: `0 0 320 ${height}`, role: "img" });
  for (const y of [0, ceiling / 2, ceiling]) {
    svg.append(shape("line", { x1: left, x2: right, y1: atY(y), y2: atY(y), class: "grid" }));
    svg.append(shape("text", { x: left - 5, y: atY(y) + 4, "text-anchor": "end" }, yText(y)));
  }
  svg.append(shape("text", { x: left, y: height - 4 }, xText(low)), shape("text", { x: right, y: height - 4, "text-anchor": "end" }, xText(high)));
  Object.values(series).forEach((own, n) => {
    if (!bars) return svg.append(shape("polyline", { points: own.map(([x, y]) => `${atX(x)},${atY(y)}`).join(" "), class: `line series${n}` }));
    for (const [x, y] of own) svg.append(shape("rect", { x: atX(x), y: atY(y), width: 0.85 * width, height: floor - atY(y), class: `bar series${n}` }));
  });
  const names = Object.keys(series);
  return make("div", "", svg, make("div", "legend", ...(names.length > 1 ? names.map((name, n) => make("span", `series${n}`, `● ${name}`)) : [])));
}
