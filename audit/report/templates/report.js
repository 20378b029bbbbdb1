"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");

function share(part, whole) {
  const percent = (100 * part) / (whole || 1);
  if (percent > 0 && percent < 0.1) return "<0.1%";
  if (percent > 99.9 && percent < 100) return ">99.9%";
  return `${Number(percent.toFixed(1))}%`;
}

function setUpCopying() {
  for (const button of all("button.copy")) {
    button.addEventListener("click", async () => {
      const code = button.previousElementSibling;
      try {
        await navigator.clipboard.writeText(code.textContent);
        button.textContent = "Copied";
      } catch {
        getSelection().selectAllChildren(code);
        button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
      }
      setTimeout(() => (button.textContent = "Copy"), 1500);
    });
  }
}

function setUpSorting() {
  for (const heading of all("table.sortable th")) {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const table = heading.closest("table");
      const numeric = heading.classList.contains("number");
      const before = heading.getAttribute("aria-sort");
      const descending = before ? before === "ascending" : numeric;
      const key = (row) => {
        const text = row.cells[heading.cellIndex].textContent;
        const value = parseFloat(text.replaceAll(",", ""));
        return numeric ? (Number.isNaN(value) ? -1 : value) : text;
      };
      const compare = numeric ? (a, b) => a - b : (a, b) => a.localeCompare(b, "en", { numeric: true });
      const rows = [...table.tBodies[0].rows].sort((a, b) => compare(key(a), key(b)) * (descending ? -1 : 1));
      table.tBodies[0].append(...rows);
      for (const other of all("th", table)) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    });
  }
}

function setUpSearch(input) {
  const rows = all("#offenders tbody tr").map((row) => {
    return [row, [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase()];
  });
  const filter = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const [row, text] of rows) row.hidden = !words.every((word) => text.includes(word));
    const shown = rows.filter(([row]) => !row.hidden).length;
    byId("matches").textContent = `${number(shown)} of ${number(rows.length)} listed`;
  };
  input.hidden = false;
  input.addEventListener("input", filter);
  filter();
}

// How many values lie above the limit, and by how much in all.
function beyond(histogram, limit) {
  const result = { count: 0, excess: 0, allCount: 0, allTokens: 0 };
  histogram.lengths.forEach((length, index) => {
    const count = histogram.counts[index];
    const tokens = histogram.tokens ? histogram.tokens[index] : length * count;
    result.allCount += count;
    result.allTokens += tokens;
    if (length > limit) {
      result.count += count;
      result.excess += Math.max(tokens - limit * count, 0);
    }
  });
  return result;
}

// An encoder-decoder's targets have a slider of their own, whose ids begin with `side`.
function setUpSlider(side) {
  const own = (id) => byId(side + id);
  const [chart, curves] = [own("length-chart"), JSON.parse(own("curves").textContent)];
  const [slider, field, line] = [own("limit-slider"), own("limit-number"), chart.querySelector(".limit")];
  const [low, high, log] = ["low", "high", "log"].map((name) => Number(chart.dataset[name]));
  const position = (value) => (log ? Math.log(Math.max(value, low) / low) / Math.log(high / low) : value / high);
  const valueAt = (place) => Math.max(1, Math.round(log ? low * (high / low) ** place : place * high));
  let current = Number(field.value);

  function show(id, histogram, limit, part, whole) {
    const rounded = limit > histogram.exact_to && limit !== curves.limit && !histogram.lengths.includes(limit);
    const small = document.createElement("small");
    small.textContent = share(part, whole);
    own(id).replaceChildren(`${rounded ? "≈ " : ""}${number(part)} `, small);
  }

  function update(limit, source) {
    current = limit;
    if (source !== field) field.value = limit;
    if (source !== slider) slider.value = position(limit) * slider.max;
    slider.setAttribute("aria-valuetext", `${number(limit)} tokens`);
    line.hidden = position(limit) > 1;
    line.style.left = `${100 * position(limit)}%`;
    line.classList.toggle("flip", position(limit) > 0.7);
    line.firstElementChild.textContent = `limit ${number(limit)}`;
    for (const bar of all("i", chart)) bar.classList.toggle("over", Number(bar.dataset.low) >= limit);

    const over = beyond(curves.length, limit);
    show("fit", curves.length, limit, over.allCount - over.count, over.allCount);
    show("tokens-lost", curves.length, limit, over.excess, over.allTokens);
    for (const [id, histogram] of [["answers-cut", curves.answers?.end], ["answers-lost", curves.answers?.start]]) {
      if (histogram) show(id, histogram, limit, beyond(histogram, limit).count, over.allCount);
    }
    let warning = "";
    if (curves.crash && limit > curves.crash) warning = `The model crashes past ${number(curves.crash)} tokens.`;
    else if (curves.trained && limit > curves.trained) warning = `The trained context is ${number(curves.trained)} tokens.`;
    own("limit-warning").textContent = warning;
  }

  slider.addEventListener("input", () => update(valueAt(slider.value / slider.max), slider));
  // One step of the slider can be less than a token, so arrow keys move the limit itself.
  slider.addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    update(Math.max(1, current + direction * Math.ceil(current / 200)));
  });
  field.addEventListener("input", () => field.value >= 1 && update(Math.floor(field.value), field));
  for (const button of all("button[data-limit]", own("what-if"))) {
    button.addEventListener("click", () => update(Number(button.dataset.limit)));
  }
  own("what-if").hidden = false;
  update(current);
}

setUpCopying();
setUpSorting();
if (byId("search")) setUpSearch(byId("search"));
for (const side of ["", "target-"]) if (byId(`${side}curves`)) setUpSlider(side);
