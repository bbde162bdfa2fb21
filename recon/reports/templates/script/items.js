// Reads the JSON that page_list.py has written. An item is a case, a match, or a row that was rejected or withdrawn.

const data = JSON.parse(byId("data").textContent);
const SIDES = ["source", "target"];
const NONE = "(none)"; // In a filter, this stands for having no currency, scope or owner.

// What one item of each status is called, and several.
const NOUNS = {
  open: ["open case", "open cases"],
  pending: ["pending case", "pending cases"],
  written_off: ["written-off case", "written-off cases"],
  accepted: ["accepted case", "accepted cases"],
  matched: ["match", "matches"],
  rejected: ["rejected row", "rejected rows"],
  withdrawn: ["withdrawn row", "withdrawn rows"],
};

function nameValues(names, values) {
  const named = {};
  names.forEach((name, position) => (named[name] = values[position]));
  return named;
}

function readRow(values, side) {
  return Object.assign(nameValues(data.fields.row, values), { side, scopes: values.slice(data.fields.row.length) });
}

function readItem(given) {
  const item = nameValues(data.fields.item, given.item);
  for (const side of SIDES) item[side] = (given[side] ?? []).map((values) => readRow(values, side));
  item.rows = [...item.source, ...item.target];
  item.money = given.money.map((values) => nameValues(data.fields.money, values)); // One part for each currency.
  item.reference = item.rows.find((row) => row.reference)?.reference ?? "";
  item.scope = item.rows[0].scopes.map((value) => value ?? NONE).join(" · ");

  const days = item.rows.map((row) => dayNumber(row.date));
  item.firstDay = days.reduce((a, b) => Math.min(a, b));
  item.lastDay = days.reduce((a, b) => Math.max(a, b));
  const age = item.days_outstanding ?? item.age_days;
  item.age = age == null ? null : Number(age);
  return item;
}

const items = data.items.map(readItem);

// Counts items by their status, as in "2 open cases, 1 match".
function countItems(counted) {
  const counts = Object.keys(NOUNS).map((status) => [status, counted.filter((item) => item.status === status).length]);
  return counts
    .filter(([, count]) => count)
    .map(([status, count]) => formatCount(count, ...NOUNS[status]))
    .join(", ");
}

const describeNote = (note) => data.noteMeanings[note] ?? (note.includes(":") ? note : label(note));
const describeKind = (item) => (item.case_type ? label(item.case_type) : (data.ruleWords[item.rule] ?? item.rule));
