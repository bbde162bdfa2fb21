// Draws an item as one <tbody>: a heading, then its source and target rows side by side.

const ROWS_A_SIDE = 25; // Further rows show on request.

// Says which fields to mark, because the two sides disagree in them.
function findDifferingFields(item) {
  if (!item.source.length || !item.target.length) return {};
  const varies = (name) => distinct(item.rows.map((row) => row[name])).length > 1;
  const currency = item.money.length > 1;
  const amount = currency ? varies("amount") : Number(item.money[0].difference) !== 0;
  return { currency, amount, date: varies("date") && !amount && !currency };
}

// Draws text that runs in the direction of its own script.
const drawProse = (className, text) => Object.assign(element("div", className, text), { dir: "auto" });

function drawRow(row, differs) {
  const mark = (name, text) => (differs[name] ? element("mark", name, text) : text);
  const reference = row.reference ? element("bdi", "", showIdentifier(row.reference)) : element("i", "", "no reference");
  const description = row.description && drawProse("description", row.description);
  const amount = row.amount && element("span", "amount", mark("amount", formatAmount(row.amount)));
  const currency = row.currency && element("bdi", "code", mark("currency", row.currency));
  return [
    element("td", `${row.side} first id`, element("bdi", "", showIdentifier(row.id ?? ""))),
    element("td", `${row.side} reference`, reference, description),
    element("td", `${row.side} date`, mark("date", row.date)),
    element("td", `${row.side} number`, amount, " ", currency),
  ];
}

// Draws the cell under a side's last row. It says that the side has no row, or more than are shown.
function drawRest(item, side, shown, showAll) {
  const more = item[`${side}_rows`] - shown;
  const absent = item.case_type ? `No unmatched ${side} row` : "";
  const text = more ? `and ${formatCount(more, "more row")} ` : shown ? "" : absent;
  const button = item[side].length > shown && Object.assign(element("button", "link", "Show"), { onclick: showAll });
  return Object.assign(element("td", `${side} first none${more ? " cut" : ""}`, text, button), { colSpan: 4 });
}

function listDetails(item) {
  const details = item.number ? [`#${item.number}`] : [];
  if (item.status !== "open" && item.number) details.push(describeKind(item));
  const differences = item.rows.length > 1 ? item.money.filter((part) => Number(part.difference)) : [];
  for (const { difference, currency } of differences) {
    const signed = element("span", "amount", `${difference[0] === "-" ? "" : "+"}${formatAmount(difference)}`);
    details.push(element("span", "", "Difference ", signed, item.money.length > 1 && ` ${currency ?? ""}`));
  }
  const overcharge = item.rows.find((row) => Number(row.overcharge))?.overcharge;
  if (overcharge) {
    const amount = element("span", "amount", formatAmount(overcharge.replace("-", "")));
    details.push(element("span", "", overcharge[0] === "-" ? "Undercharged " : "Overcharged ", amount));
  }
  if (item.case_type === "date_mismatch") details.push(`${formatCount(item.lastDay - item.firstDay, "day")} apart`);
  details.push(...distinct(item.rows.map((row) => row.note)).map(describeNote));
  details.push(...data.scopes.map((name, position) => `${name}: ${item.rows[0].scopes[position] ?? "none"}`));
  if (item.age != null && item.age >= 0) details.push(`${formatCount(item.age, "day")} old`);
  if (item.owner) details.push(`Owner: ${item.owner}`);
  return details;
}

function drawHeading(item) {
  const isOpen = item.status === "open";
  const name = isOpen ? item.case_type : item.status;
  const title = element("span", `type ${name}`, label(name));
  title.title = data.typeMeanings[item.case_type] ?? "";
  const badge = isOpen && item.is_new === "true" && element("span", "badge", "New");
  const details = listDetails(item).flatMap((detail, position) => [position && " · ", element("bdi", "", detail)]);
  const remarks = [item.why && (item.who ? `${item.who}: ${item.why}` : item.why), item.comment]
    .filter(Boolean)
    .map((text) => drawProse("remark", text));
  return element("td", "case", title, " ", badge, element("div", "detail", ...details), ...remarks);
}

function drawItem(item, query, rowsASide = ROWS_A_SIDE) {
  const body = element("tbody");
  const differs = findDifferingFields(item);
  const showAll = () => body.replaceWith(drawItem(item, query, Infinity));
  const chooseRows = (rows) => {
    const ordered = query && rows.length > rowsASide ? putFoundFirst(rows, query) : rows;
    return ordered.slice(0, rowsASide);
  };
  const shown = { source: chooseRows(item.source), target: chooseRows(item.target) };
  const hasMore = (side) => item[`${side}_rows`] > shown[side].length;
  const lines = Math.max(...SIDES.map((side) => shown[side].length + hasMore(side)));

  for (let line = 0; line < lines; line++) {
    const cells = line ? [] : [Object.assign(drawHeading(item), { rowSpan: lines })];
    for (const side of SIDES) {
      const rows = shown[side];
      if (line < rows.length) {
        cells.push(...drawRow(rows[line], differs));
      } else if (line === rows.length) {
        cells.push(Object.assign(drawRest(item, side, line, showAll), { rowSpan: lines - line }));
      }
    }
    body.append(element("tr", "", ...cells));
  }
  return body;
}

// Makes a table show its first `count` items. Those that it shows already stay as they are.
function fillTable(table, listed, count, query) {
  const bodies = [...table.tBodies];
  for (const body of bodies.slice(count)) body.remove();
  for (const item of listed.slice(bodies.length, count)) table.append(drawItem(item, query));
}
