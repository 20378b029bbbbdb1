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

function showCommand(box, command) {
  box.hidden = !command;
  // A word is never broken across lines, where a hyphen would look like part of it.
  const words = (command ?? "").split(" ").map((word) => Object.assign(document.createElement("span"), { textContent: word }));
  box.querySelector("code").replaceChildren(...words.flatMap((word, index) => (index ? [" ", word] : [word])));
}

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
// 1,024 and 1024 are one number, in the table and in what is typed.
const searchable = (text) => text.toLowerCase().replace(/(?<=\d),(?=\d{3})/g, "");

// FILE:ROW, also as the terminal prints it. The file's folders may be left out, or have more before them.
function placeIn(query, files) {
  const [, name, row] = query.trim().match(/^(.*):(\d[\d,]*)(?: \(line \d+\))?:?$/) ?? [];
  if (!name) return null;
  const named = files.filter((file) => `/${file}`.endsWith(`/${name}`) || name.endsWith(`/${file}`));
  return named.length ? { files: named.includes(name) ? [name] : named, row: Number(row.replaceAll(",", "")) } : null;
}

function setUpSearch(input, split, hint) {
  const rows = all("#offenders tbody tr").map((element) => {
    const cells = [...element.cells].map((cell) => cell.textContent);
    return { element, file: cells[0], row: Number(cells[1]), text: searchable([element.dataset.split, ...cells].join(" ")) };
  });
  const files = [...new Set([...rows.map((row) => row.file), ...JSON.parse(hint?.dataset.files ?? "[]")])];
  const filter = () => {
    const [place, words] = [placeIn(input.value, files), searchable(input.value).split(/\s+/)];
    const matches = ({ element, file, row, text }) => {
      if (place) return place.files.includes(file) && row === place.row;
      return (!split?.value || element.dataset.split === split.value) && words.every((word) => text.includes(word));
    };
    for (const row of rows) row.element.hidden = !matches(row);
    const shown = rows.filter((row) => !row.element.hidden);
    byId("matches").textContent = `${number(shown.length)} of ${number(rows.length)} listed`;
    const [file, row] = place ? [place.files[0], place.row] : [shown[0]?.file, shown[0]?.row];
    const address = file && shellWord(`${file.startsWith("-") ? "./" : ""}${file}:${row}`);
    if (hint) showCommand(hint.firstElementChild, address && `audit show ${address} ${hint.dataset.flags}`.trim());
  };
  byId("filters").hidden = false;
  for (const control of [input, split]) control?.addEventListener("input", filter);
  filter();
}

setUpCopying();
setUpSorting();
if (byId("search")) setUpSearch(byId("search"), byId("split"), byId("show-row"));
