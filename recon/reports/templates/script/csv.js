// Saves items as CSV, with a line for each of their rows.

// A spreadsheet would run "=1+1", and turn "007", "3-4" or a 20-digit reference into a number or a date. An apostrophe
// before such text keeps it text, and recon drops it again when it reads a reference.
function keepAsText(text) {
  const isFormula = /^\s*[=+\-@＝＋－＠]|^[\t\r\n]/.test(text);
  const isAltered = /^\s*\.?\d[\d\s.,:/%eE+-]*$/.test(text) && !/^(0|[1-9]\d{0,10})$/.test(text);
  return isFormula || isAltered ? `'${text}` : text;
}

const textCell = (text) => (text ? `"${keepAsText(text).replaceAll('"', '""')}"` : "");
const amountCell = (digits) => (digits ? trimAmount(digits) : "");

// A difference stands on an item's first row in its currency, so that the column can be added up.
function findDifference(item, row) {
  const isFirst = item.number && item.rows.find((other) => other.currency === row.currency) === row;
  return isFirst ? item.money.find((part) => part.currency === row.currency).difference : null;
}

// Each column has a heading, and makes its cell from an item and one of its rows.
const CSV_COLUMNS = [
  ["Number", (item) => item.number],
  ["Status", (item) => label(item.status)],
  ["Type", (item) => textCell(describeKind(item))],
  ["Side", (item, row) => label(row.side)],
  ["Id", (item, row) => textCell(row.id)],
  ["Reference", (item, row) => textCell(row.reference)],
  ["Date", (item, row) => (/^\d/.test(row.date) ? row.date : textCell(row.date))],
  ["Amount", (item, row) => amountCell(row.amount)],
  ["Currency", (item, row) => textCell(row.currency)],
  ["Difference", (item, row) => amountCell(findDifference(item, row))],
  ...(items.some((item) => item.rows.some((row) => row.overcharge))
    ? [["Overcharge", (item, row) => amountCell(row.overcharge)]]
    : []),
  ["Description", (item, row) => textCell(row.description)],
  ...data.scopes.map((name, position) => [name, (item, row) => textCell(row.scopes[position])]),
  ["Note", (item, row) => textCell(row.note && describeNote(row.note))],
  ["Reason", (item) => textCell(item.why)],
  ...(hasAges
    ? [
        ["Days old", (item) => item.age],
        ["Owner", (item) => textCell(item.owner)],
        ["Comment", (item) => textCell(item.comment)],
      ]
    : []),
  ["Rows left out", (item, row) => item[`${row.side}_rows`] - item[row.side].length || ""],
];

function saveCsv(saved) {
  const header = CSV_COLUMNS.map(([heading]) => textCell(heading));
  const lines = saved.flatMap((item) => item.rows.map((row) => CSV_COLUMNS.map(([, cell]) => cell(item, row))));
  const text = [header, ...lines].map((cells) => `${cells.join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" }); // The mark tells Excel that this is UTF-8.
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: "cases.csv" }).click();
}
