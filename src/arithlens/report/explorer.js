// Prompts and outputs reach the page only through textContent, so they stay text.
const data = JSON.parse(document.getElementById("explorer-data").textContent);
const form = document.getElementById("filters");
const names = Object.keys(data.filters);
const headings = [...document.querySelectorAll("#explorer th")].map((th) => th.textContent);
const PAGE = 20;
const LONG_WORD = /\S{25}/;
let matches = data.rows;
let first = 0;

function add(parent, tag, text = "", className = "") {
  const node = parent.appendChild(document.createElement(tag));
  node.textContent = text;
  node.className = className;
  return node;
}

function addShape(parent, tag, attributes) {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// A class is drawn up where it is the row's label, and down where it is not. A gap has no bar.
function heightOf(value, expected) {
  if (value === null) return 0;
  if (typeof value === "number") return value;
  return value === expected ? 1 : -1;
}

// One bar per layer.
function addCurve(cell, values, expected) {
  if (!values.length) return;
  const heights = values.map((value) => heightOf(value, expected));
  const reach = Math.max(...heights.map(Math.abs)) || 1;
  const svg = addShape(cell, "svg", { viewBox: `0 -20 ${values.length} 40`, preserveAspectRatio: "none" });
  addShape(svg, "rect", { x: 0, y: -0.25, width: values.length, height: 0.5, class: "zero" });
  heights.forEach((value, layer) => {
    const height = (19 * Math.abs(value)) / reach;
    const bar = { x: layer + 0.1, y: value > 0 ? -height : 0, width: 0.8, height };
    const shape = addShape(svg, "rect", { ...bar, class: value > 0 ? "up" : "down" });
    addShape(shape, "title", {}).textContent = `Layer ${layer}: ${values[layer] ?? "–"}`;
  });
  add(cell, "small", `last: ${values.at(-1) ?? "–"}`);
}

// "7" is that operand, and "10-99" a range.
function operandTest(text) {
  const range = text.match(/^(-?\d+)\s*(?:-|–|\.\.)\s*(-?\d+)$/);
  if (!range) return (operand) => !text || operand === text;
  const [low, high] = [BigInt(range[1]), BigInt(range[2])];
  return (operand) => {
    const value = /^-?\d+$/.test(operand) ? BigInt(operand) : parseFloat(operand);
    return low <= value && value <= high;
  };
}

function filter() {
  // "any" is the first option, and so becomes -1.
  const chosen = names.map((name) => form.elements[`by-${name}`].selectedIndex - 1);
  const [fitsA, fitsB] = ["a", "b"].map((name) => operandTest(form.elements[name]?.value.trim() ?? ""));
  const text = form.elements.text.value;
  const isChosen = (row) => chosen.every((choice, index) => choice < 0 || row.in[index] === choice);
  const hasText = (row) => [row.prompt, row.source, row.output].some((cell) => cell.includes(text));
  matches = data.rows.filter((row) => isChosen(row) && fitsA(row.a) && fitsB(row.b) && hasText(row));
  show(0);
}

function show(start) {
  first = start;
  const body = document.getElementById("prompts");
  body.replaceChildren();
  for (const row of matches.slice(first, first + PAGE)) {
    const line = add(body, "tr");
    for (const name of data.columns) add(line, "td", row[name], name);
    const about = add(line, "td", "", "about");
    names.forEach((name, index) => {
      const value = data.filters[name][row.in[index]];
      if (name === "scored") line.className = value === "yes" ? "scored" : "unscored";
      if (!value) return;
      if (name === "outcome") add(about, "strong", value);
      else add(about, "small", `${name}: ${value}`);
    });
    row.fields.forEach((value, index) => {
      if (value) add(about, "small", `${data.fields[index]}: ${value}`);
    });
    for (const values of row.curves) addCurve(add(line, "td", "", "curve"), values, row.expected);
    [...line.cells].forEach((cell, index) => {
      cell.dataset.heading = headings[index];
      const texts = cell.children.length ? [...cell.children] : [cell];
      cell.classList.toggle("unbroken", texts.some((node) => LONG_WORD.test(node.textContent)));
    });
  }
  const count = (number) => number.toLocaleString("en");
  document.getElementById("count").textContent = matches.length
    ? `${count(first + 1)}–${count(Math.min(first + PAGE, matches.length))} of ${count(matches.length)}`
    : "No prompt matches";
  form.elements.previous.disabled = first === 0;
  form.elements.next.disabled = first + PAGE >= matches.length;
}

form.addEventListener("input", filter);
form.addEventListener("change", (event) => {
  if (event.target.tagName === "SELECT") filter();
});
form.addEventListener("submit", (event) => event.preventDefault());
form.elements.previous.addEventListener("click", () => show(first - PAGE));
form.elements.next.addEventListener("click", () => show(first + PAGE));
filter();
