// Everything is built from elements and text nodes, so nothing that a task prints can become markup.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const shown = new WeakMap();

// show rebuilds an element only when its data has changed, which keeps selections and scrolling.
export function show(id, data, build) {
  const element = $(id), key = JSON.stringify([data, element.clientWidth]);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const { scrollTop, scrollLeft } = element;
  element.replaceChildren(...[build(data, element.clientWidth)].flat(Infinity).filter(Boolean));
  element.scrollTo(scrollLeft, scrollTop);
  [...element.querySelectorAll("[data-key]")].find((child) => child.dataset.key === focused)?.focus({ preventScroll: true });
}

export const empty = (...text) => h("p", { class: "empty" }, text);
export const dot = (tone, text = tone) => h("span", { class: `dot ${tone}` }, text);
export const note = (tone, text) => h("p", { class: `note ${tone}` }, text);

export function meter(parts, whole) {
  return h("div", { class: "meter" }, Object.entries(parts).filter(([, amount]) => amount > 0).map(([tone, amount]) => {
    const part = h("i", { class: tone });
    part.style.width = `max(2px, ${(100 * amount) / whole}%)`;
    return part;
  }));
}

// table takes columns as [title, cell of a row, class], and opens a row on a click or on Enter.
export function table(columns, rows, keyOf, open, current) {
  const cell = (row, [, content, kind = ""]) => {
    const value = content(row);
    return h("td", { class: kind, title: value?.textContent ?? value ?? "" }, value);
  };
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , kind = ""]) => h("th", { class: kind }, title)))),
    h("tbody", {}, rows.map((row) => h("tr", {
      "data-key": keyOf(row), tabindex: 0, "aria-current": keyOf(row) === current,
      onmousedown: (event) => event.button === 0 && open(row), // the row may be rebuilt before a click ends
      onkeyup: (event) => event.key === "Enter" && open(row),
    }, columns.map((column) => cell(row, column))))));
}

export const count = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const brief = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const clock = (t) => new Date(1000 * t).toLocaleTimeString("en-GB");

export function duration(s) {
  if (s == null) return "";
  if (s < 1) return `${+(1000 * s).toPrecision(2)} ms`;
  if (s < 60) return `${+s.toPrecision(2)} s`;
  const [large, small] = s < 3600 ? [[60, "min"], [1, "s"]] : s < 86400 ? [[3600, "h"], [60, "min"]] : [[86400, "d"], [3600, "h"]];
  const rest = Math.floor((s % large[0]) / small[0]);
  return `${Math.floor(s / large[0])} ${large[1]}${rest ? ` ${rest} ${small[1]}` : ""}`;
}

export function size(bytes) {
  if (bytes == null) return "";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${+(bytes / 1024 ** power).toPrecision(3)}${"BKMGT"[power]}`;
}
