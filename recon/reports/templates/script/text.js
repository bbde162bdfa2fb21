// Turns values into text and elements. Users' text only ever reaches the page as text nodes, and amounts are shown
// from their digits. page_text.py treats the text of the page's other tables in the same way.

const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)].filter((value) => value != null);
const label = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const formatNumber = (number) => number.toLocaleString("en-US");
const formatCount = (number, one, many = `${one}s`) => `${formatNumber(number)} ${number === 1 ? one : many}`;

// Writes "1200.5000" as "1200.50": with at least two decimals, and without further zeros.
function trimAmount(digits) {
  const [whole, fraction] = digits.split(".");
  return fraction ? `${whole}.${fraction.replace(/0+$/, "").padEnd(2, "0")}` : whole;
}

const formatAmount = (digits) => trimAmount(digits).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

const spellOut = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;

// Spells out the characters that no script writes with. Line breaks and marks of direction stay.
const showText = (text) => text.replace(/(?![\t\n\r])\p{Cc}/gu, spellOut);

// An invisible character in a reference may be why it was not matched, so it is spelt out. The joiners and marks that
// Persian, Hebrew and other scripts need are part of the writing.
const showIdentifier = (text) => text.replace(/(?![\u200c-\u200f\u061c])\p{Cf}/gu, spellOut);

// Makes an element. Children that are null or false are left out.
function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  for (const child of children) {
    if (child) made.append(typeof child === "string" ? showText(child) : child);
  }
  return made;
}

// A ledger's "no date" may lie in any year, such as -0001 or +10000, or be a count of days where no calendar reaches.
function dayNumber(text) {
  const parts = /^([+-]?\d+)-(\d+)-(\d+)$/.exec(text);
  return parts ? new Date(0).setUTCFullYear(parts[1], parts[2] - 1, parts[3]) / 86400000 : parseInt(text, 10);
}
