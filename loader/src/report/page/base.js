// The report's data, and the pieces that sections are made of. Strings only ever become text nodes.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const FIRST_ROWS = 10;
const MORE_ROWS = 500;

/** `tag` is such as "div.card.bad". Children that are false, null or empty are left out. */
function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...children.flat(3).filter(Boolean));
  return element;
}

function button(label, onclick) {
  return Object.assign(el("button", label), { onclick });
}

/** Its content is made when it is first opened. */
function folded(tag, title, content) {
  const details = el(tag, el("summary", title));
  details.addEventListener("toggle", () => details.append(el("div", content())), { once: true });
  return details;
}

function scaled(number, base, units) {
  let power = 0;
  for (; number >= base && power < units.length - 1; power++) number /= base;
  return `${power ? number.toFixed(1) : Math.round(number)} ${units[power]}`;
}

const count = (number) => number.toLocaleString("en-US");
const someCount = (number) => (number ? count(number) : "");
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const rate = (bytes) => scaled(bytes, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
const sum = (rows, part) => rows.reduce((total, row) => total + (part(row) ?? 0), 0);
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

function place(frame, shorten = fileName) {
  const where = frame.line ? `${shorten(frame.file)}:${frame.line}` : `${fileName(frame.module ?? "")}+0x${frame.offset?.toString(16)}`;
  return frame.function ? `${where} in ${frame.function}` : where;
}
const at = (frame) => (frame ? ` at ${place(frame)}` : "");

function section(title, hint, controls, ...content) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  document.querySelector("nav").append(Object.assign(el("a", title), { href: `#${id}` }));
  const header = el("header", el("h2", title), el("span.dim", hint), controls);
  document.querySelector("main").append(Object.assign(el("section", header, content), { id }));
}

/** Numbered from `first`, with the lines in `marked` highlighted. */
function listing(lines, first, marked) {
  const parts = [""];
  lines.forEach((line, index) => {
    if (marked.includes(first + index)) parts.push(el("mark", line), "\n");
    else parts[parts.length - 1] += `${line}\n`;
  });
  return el("pre.code", el("span", lines.map((_, index) => first + index).join("\n")), el("span", parts));
}

/** A column is [heading, value, format]. The first has the names, with bars for the column `sortedBy`. */
function tableSection(title, hint, rows, allColumns, sortedBy) {
  if (!rows.length) return;
  const columns = allColumns.filter(([, value], index) => !index || rows.some(value));
  let key = Math.max(columns.findIndex(([heading]) => heading === sortedBy), Math.min(1, columns.length - 1));
  let [descending, shown] = [true, FIRST_ROWS];
  const card = el("div.card.flush");
  const filter = Object.assign(el("input"), { type: "search", placeholder: "filter", ariaLabel: `Filter ${title}`, oninput: draw });
  function draw() {
    const [name, value, wanted] = [columns[0][1], columns[key][1], filter.value.trim().toLowerCase()];
    const order = (a, b) => (key ? (value(a) ?? -1) - (value(b) ?? -1) : name(a).localeCompare(name(b), "en", { numeric: true }));
    const found = rows.filter((row) => name(row).toLowerCase().includes(wanted));
    found.sort((a, b) => (descending ? order(b, a) : order(a, b)));
    const most = key && found.reduce((most, row) => Math.max(most, value(row) ?? 0), 0);
    const headings = columns.map(([heading], index) => {
      const cell = el("th", button(heading, () => {
        [descending, key] = [index === key ? !descending : index > 0, index];
        draw();
        card.querySelectorAll("th button")[index].focus();
      }));
      return index === key ? Object.assign(cell, { ariaSort: descending ? "descending" : "ascending" }) : cell;
    });
    const lines = found.slice(0, shown).map((row) => {
      const first = Object.assign(el("td.name", name(row)), { title: name(row), onclick: () => first.classList.add("open") });
      first.style.setProperty("--share", `${most ? (100 * (value(row) ?? 0)) / most : 0}%`);
      return el("tr", first, columns.slice(1).map(([, value, format]) => el("td", value(row) == null ? "" : format(value(row)))));
    });
    card.replaceChildren(el("table", el("thead", el("tr", headings)), el("tbody", lines)));
    if (found.length > shown) {
      card.append(el("div.more", button(`Show more of ${count(found.length)}`, () => ((shown += MORE_ROWS), draw()))));
    }
  }
  draw();
  section(title, hint, rows.length > FIRST_ROWS && filter, card);
}
