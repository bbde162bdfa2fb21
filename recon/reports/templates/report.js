"use strict";
// Lists the cases. Users' text only ever reaches the page as text nodes, and amounts are shown from their digits.

const PAGE = 50;
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const label = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const distinct = (values) => [...new Set(values)].filter((value) => value != null);
// Control and direction characters are spelt out, so that a reference reads as it is.
const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null).map((c) => (typeof c === "string" ? visible(c) : c)));
  return made;
}

function money(text) {
  const [whole, fraction] = text.split(".");
  const grouped = whole.replace(/\B(?=(\d{3})+$)/g, ",");
  return fraction ? `${grouped}.${fraction.replace(/0+$/, "").padEnd(2, "0")}` : grouped;
}

// A ledger's "no date" may lie in any year, such as -0001 or +10000, or be a count of days where no calendar reaches.
function dayNumber(text) {
  const parts = /^([+-]?\d+)-(\d+)-(\d+)$/.exec(text);
  return parts ? new Date(0).setUTCFullYear(parts[1], parts[2] - 1, parts[3]) / 86400000 : parseInt(text, 10);
}

function asRow([id, reference, date, amount, currency, note, ...scope]) {
  const [description] = scope.splice(data.by.length);
  return { id, reference, date, amount, currency, note, scope, description };
}
const cases = data.cases.map((given, rank) => {
  const source = (given.source ?? []).map(asRow);
  const target = (given.target ?? []).map(asRow);
  const rows = [...source, ...target];
  const days = rows.map((row) => dayNumber(row.date));
  const reference = rows.find((row) => row.reference)?.reference ?? "";
  return { ...given, rank, source, target, rows, reference, firstDay: Math.min(...days), lastDay: Math.max(...days) };
});

// A search ignores case, spaces, dashes and slashes, as matching does. It also ignores the commas in an amount.
const folded = (text) => text.toUpperCase().replace(/[\s/,-]/g, "") || text.trim();
function haystack(found) {
  found.text ??= [found.case_id, found.case_type, label(found.case_type), found.difference]
    .concat(found.rows.flatMap((row) => Object.values(row).flat()))
    .map((value) => folded(value ?? ""))
    .join("\n");
  return found.text;
}

const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  largest: () => 0,
  smallest: (a, b) => b.rank - a.rank,
  difference: (a, b) => Math.abs(b.difference) - Math.abs(a.difference),
  oldest: (a, b) => b.age_days - a.age_days || a.firstDay - b.firstDay,
  newest: (a, b) => a.age_days - b.age_days || b.lastDay - a.lastDay,
  reference: (a, b) => collator.compare(a.reference, b.reference),
};

// Says which fields to mark, because the two sides disagree in them.
function differing(found) {
  if (!found.source.length || !found.target.length) return {};
  const varies = (name) => distinct(found.rows.map((row) => row[name])).length > 1;
  const currency = varies("currency");
  const amount = currency ? varies("amount") : Number(found.difference) !== 0;
  return { currency, amount, date: varies("date") && !amount && !currency };
}

function rowColumns(row, differs) {
  const marked = (name, text) => (differs[name] ? element("mark", name, text) : text);
  const currency = row.currency && element("span", "code", marked("currency", row.currency));
  const description = row.description ? element("div", "description", row.description) : null;
  return [
    element("td", "first id", row.id),
    element("td", "reference", row.reference ?? element("span", "none", "no reference"), description),
    element("td", "date", marked("date", row.date)),
    element("td", "number", marked("amount", money(row.amount)), currency),
  ];
}

function sideColumns(found, side, line, lines, differs) {
  const rows = found[side];
  if (line < rows.length) return rowColumns(rows[line], differs);
  if (line > rows.length) return [];
  const more = (found[`${side}_count`] ?? 0) - rows.length;
  const text = more ? `and ${count(more)} more` : line ? "" : `No open ${side} row`;
  return [Object.assign(element("td", "first none", text), { colSpan: 4, rowSpan: lines - line })];
}

function heading(found) {
  const type = element("span", `type ${found.case_type}`, label(found.case_type));
  type.title = data.meanings[found.case_type];
  const details = distinct(found.rows.map((row) => row.note)).map((note) => data.notes[note] ?? (note.includes(":") ? visible(note) : label(note)));
  if (found.rows.length > 1 && Number(found.difference) !== 0 && !differing(found).currency) {
    details.unshift(`Difference ${found.difference[0] === "-" ? "" : "+"}${money(found.difference)}`);
  } else if (found.case_type === "date_mismatch") {
    const days = found.lastDay - found.firstDay;
    details.unshift(`${count(days)} ${days === 1 ? "day" : "days"} apart`);
  }
  details.push(...data.by.map((name, n) => `${name}: ${found.rows[0].scope[n] ?? "none"}`));
  if (found.age_days != null) details.push(`${count(found.age_days)} ${found.age_days === 1 ? "day" : "days"} old`);
  return element("td", "case", type, element("div", "detail", [`#${found.case_id}`, ...details].join(" · ")));
}

function caseBody(found) {
  const differs = differing(found);
  const lines = Math.max(...["source", "target"].map((side) => found[side].length + (found[`${side}_count`] > found[side].length)));
  const body = element("tbody");
  for (let line = 0; line < lines; line++) {
    const first = line ? null : Object.assign(heading(found), { rowSpan: lines });
    body.append(element("tr", "", first, ...["source", "target"].flatMap((side) => sideColumns(found, side, line, lines, differs))));
  }
  return body;
}

let chosen = [];
function showMore() {
  const shown = byId("list").tBodies.length;
  byId("list").append(...chosen.slice(shown, shown + PAGE).map(caseBody));
  const left = chosen.length - byId("list").tBodies.length;
  byId("more").hidden = !left;
  byId("more").textContent = `Show more (${count(left)} left)`;
}

function refresh() {
  const [type, currency] = ["type", "currency"].map((id) => byId(id).value);
  const sought = folded(byId("search").value);
  chosen = cases
    .filter((found) => !type || found.case_type === type)
    .filter((found) => !currency || found.rows.some((row) => row.currency === currency))
    .filter((found) => !sought || haystack(found).includes(sought))
    .sort(ORDERS[byId("sort").value]);
  const among = `${count(cases.length)} ${cases.length < data.total ? "listed " : ""}${cases.length === 1 ? "case" : "cases"}`;
  byId("count").textContent = chosen.length < cases.length ? `${count(chosen.length)} of ${among}` : among;
  for (const body of [...byId("list").tBodies]) body.remove();
  showMore();
}

function offer(id, values, text) {
  byId(id).append(...values.map((value) => new Option(text(value), value)));
  byId(id).hidden = !values.length;
}

const types = new Set(cases.map((found) => found.case_type));
offer("type", Object.keys(data.meanings).filter((name) => types.has(name)), label);
offer("currency", distinct(cases.flatMap((found) => found.rows.map((row) => row.currency))).sort(), visible);
document.querySelector(".controls").addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
refresh();
