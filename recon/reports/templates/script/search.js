// Finds items by what a person types. Every word must be found, each in any field of the item.
//
//     typed                     finds exactly                  and, after those
//     #20                       case or match 20               text that has "#20"
//     1.310,45 or €1,310.45     an amount of 1,310.45          text that has it
//     1234.5                    an amount of 1,234.50          1,234.56, but never 11,234.56
//     06.03.2026                6 March or 3 June 2026
//     inv 1008                  the reference INV-1008         items that have "inv" and "1008"

const [NOT_FOUND, PARTLY, EXACTLY] = [0, 1, 2];

// Text is compared without case, spaces, dashes and slashes, as references are matched, and also without accents.
function fold(text) {
  const plain = text.normalize("NFKD").toUpperCase();
  return plain.replace(/[\s/\p{Pd}\p{Cf}\p{Mn}]/gu, "") || plain.trim();
}

// Writes an amount in the one way in which amounts are compared: "-01200.5000" becomes "1200.5".
function plainAmount(whole, fraction = "") {
  return `${whole.replace(/\D/g, "").replace(/^0+\B/, "")}.${fraction.replace(/0+$/, "")}`;
}

// Returns the amounts that a word may mean, without their sign. "1,310" has two: 1310 and 1.31.
function readAmounts(word) {
  const digits = /^[-−+(\p{Sc}]*(\d[\d.,'’]*)[-)\p{Sc}]*$/u.exec(word)?.[1].replace(/['’]/g, "") ?? "";
  const withPoint = /^(\d+|\d{1,3}(?:,\d{2,3})*,\d{3})(?:\.(\d*))?$/.exec(digits);
  const withComma = /^(\d+|\d{1,3}(?:\.\d{3})+)(?:,(\d*))?$/.exec(digits);
  return [withPoint, withComma].filter(Boolean).map(([, whole, fraction = ""]) => ({
    exact: plainAmount(whole, fraction),
    start: plainAmount(whole) + fraction,
  }));
}

// Returns the ISO dates, or starts of them, that a word may mean.
function readDates(word) {
  if (/^\d{4}[-./]\d\d([-./]\d{0,2})?$/.test(word)) return [word.replace(/[./]/g, "-")];
  const parts = /^(\d\d?)[-./](\d\d?)[-./](\d{4})$/.exec(word);
  if (!parts) return [];
  const [first, second, year] = parts.slice(1).map((part) => part.padStart(2, "0"));
  return [`${year}-${second}-${first}`, `${year}-${first}-${second}`];
}

function readWord(word) {
  return { text: fold(word), number: /^#(\d+)$/.exec(word)?.[1], amounts: readAmounts(word), dates: readDates(word) };
}

// Returns the ways to part a query into words: not at all, at its spaces, and at those outside amounts. The last also
// parts an amount from its currency, so "EUR1 310,45" gives "EUR" and "1310,45".
function readQuery(query) {
  const withWholeAmounts = query
    .replace(/(\d)\s(?=\d{3}(?!\d))/g, "$1")
    .replace(/(^|\s)([a-z]{3})(?=\d+[.,])/gi, "$1$2 ")
    .replace(/([.,]\d+)(?=[a-z]{3}(\s|$))/gi, "$1 ")
    .replace(/(^|\s)\p{Sc}(?=\s|$)/gu, " ")
    .replace(/(?:(?:case|match)\s*#?|#)\s*(?=\d)/gi, "#");
  const partings = [[query], query.split(/\s+/), withWholeAmounts.trim().split(/\s+/).filter(Boolean)];
  return partings.filter((words) => words.length).map((words) => words.map(readWord));
}

// Gathers what words are compared with. Each kind of value becomes one text with a value to a line, quick to search.
function gatherFields(rows, furtherTexts = [], furtherAmounts = []) {
  const texts = rows.flatMap((row) => [row.id, row.reference, row.currency, row.description, ...row.scopes]);
  const amounts = rows.map((row) => row.amount);
  const asLines = (values, convert) => `\n${distinct(values).map(convert).join("\n")}\n`;
  return {
    texts: asLines([...texts, ...furtherTexts], fold),
    amounts: asLines([...amounts, ...furtherAmounts], (amount) => plainAmount(...amount.split("."))),
    dates: asLines(rows.map((row) => row.date), String),
  };
}

function gatherItemFields(item) {
  const notes = distinct(item.rows.map((row) => row.note)).map(describeNote);
  const texts = [label(item.status), describeKind(item), ...notes, item.owner, item.comment, item.who, item.why];
  const differences = item.money.map((part) => part.difference).filter((difference) => Number(difference));
  return { ...gatherFields(item.rows, texts, differences), number: item.number };
}

function gradeWord({ number, texts, amounts, dates }, word) {
  if (word.number && word.number === number) return EXACTLY;
  if (texts.includes(`\n${word.text}\n`)) return EXACTLY;
  if (word.amounts.some(({ exact }) => amounts.includes(`\n${exact}\n`))) return EXACTLY;
  if (word.dates.some((date) => dates.includes(`\n${date}`))) return EXACTLY;
  if (texts.includes(word.text)) return PARTLY;
  return word.amounts.some(({ start }) => amounts.includes(`\n${start}`)) ? PARTLY : NOT_FOUND;
}

// Grades an item by the parting that fits it best: from 0, where a word is missing, to 2, where all are found exactly.
function gradeItem(item, partings) {
  item.fields ??= gatherItemFields(item);
  const gradeParting = (words) => {
    const grades = words.map((word) => gradeWord(item.fields, word));
    return grades.includes(NOT_FOUND) ? NOT_FOUND : grades.reduce((a, b) => a + b) / grades.length;
  };
  return Math.max(...partings.map(gradeParting));
}

// Puts the rows that a search has found first, so that they show even in a case of hundreds.
function putFoundFirst(rows, query) {
  const words = readQuery(query).flat();
  const grade = (fields) => words.reduce((sum, word) => sum + gradeWord(fields, word), 0);
  const grades = new Map(rows.map((row) => [row, grade(gatherFields([row]))]));
  return [...rows].sort((a, b) => grades.get(b) - grades.get(a));
}
