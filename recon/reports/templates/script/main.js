// Keeps the list, its controls and the address in step.

const PAGE_ITEMS = 50;
const MAX_ELSEWHERE = 10;
const MAX_PRINTED = 5000; // These make some 400 sheets.

const current = { view: DEFAULT_VIEW, chosen: [], shown: PAGE_ITEMS, isTyping: false };

function describeCount({ status }, chosen) {
  if (status === "any") return countItems(chosen) || "Nothing found";
  const held = items.filter((item) => item.status === status).length;
  const isPartial = status === "open" ? held < data.openCases : status in data.rowsLeftOut;
  const among = `${formatCount(held, ...NOUNS[status])}${isPartial ? " on this page" : ""}`;
  return chosen.length < held ? `${formatNumber(chosen.length)} of ${among}` : among;
}

// Says how far a search has reached, so that a payment which the page lacks is not taken for one that never existed.
function describeReach(hasFound) {
  const rows = Object.entries(data.rowsLeftOut).map(([status, count]) =>
    formatCount(count, `${status.replace("_", "-")} row`),
  );
  if (!rows.length) return hasFound ? "" : "Nothing is found among all the matched, unmatched and rejected rows.";
  return (
    `This page has no room for ${rows.join(", ")}, so they are neither listed nor searched. To look a payment up ` +
    "among all rows, run: recon explain FOLDER REFERENCE, with the output folder, the store or the job file."
  );
}

function showElsewhere(elsewhere, query) {
  byId("elsewhere").hidden = !elsewhere.length;
  byId("elsewhere-count").textContent = countItems(elsewhere);
  byId("elsewhere-cut").textContent = elsewhere.length > MAX_ELSEWHERE ? `The first ${MAX_ELSEWHERE} are shown.` : "";
  byId("elsewhere-link").href = writeAddress({ ...DEFAULT_VIEW, search: query, status: "any" });
  fillTable(byId("elsewhere-list"), [], 0);
  fillTable(byId("elsewhere-list"), elsewhere, MAX_ELSEWHERE, query);
}

function describePrint(count, left) {
  const words = left
    ? `Only the first ${formatNumber(count)} are printed. The other ${formatNumber(left)} are left out: narrow the ` +
      "view, or save it as CSV."
    : "All of these are printed.";
  return byId("list").querySelector(".cut") ? `${words} Where a side has more rows than are shown, it says so.` : words;
}

// Shows the first items of the view, and words what a print of them would hold.
function showFirst(count) {
  const { view, chosen } = current;
  fillTable(byId("list"), chosen, count, view.search.trim());
  const left = Math.max(chosen.length - count, 0);
  byId("list").hidden = !chosen.length;
  byId("more").hidden = !left;
  byId("more").textContent = `Show more (${formatNumber(left)} left)`;
  byId("printed").textContent = describePrint(count, left);
}

function showView(view) {
  const { chosen, elsewhere } = selectItems(view);
  const query = view.search.trim();
  Object.assign(current, { view, chosen, shown: PAGE_ITEMS });
  setControls(view);
  byId("count").textContent = describeCount(view, chosen);
  byId("view").textContent = showText(describeView(view));
  byId("clear").hidden = writeAddress(view) === "#";
  byId("save").disabled = !chosen.length;
  const needsReach = query || view.status === "any" || (view.status !== "open" && view.status in data.rowsLeftOut);
  byId("reach").textContent = needsReach ? describeReach(chosen.length + elsewhere.length > 0) : "";
  showFirst(0);
  showFirst(current.shown);
  showElsewhere(elsewhere, query);
}

// Each change is one step for Back, but the letters of one search share theirs.
function changeView(view, isTyping = false) {
  showView(view);
  if (isTyping && current.isTyping) history.replaceState(null, "", writeAddress(view));
  else history.pushState(null, "", writeAddress(view));
  current.isTyping = isTyping;
}

function followAddress() {
  current.isTyping = false;
  showView(readAddress());
}

for (const [name, { options }] of Object.entries(FILTERS)) {
  byId(name).append(...options.map(([value, text]) => new Option(showText(text), value)));
}
byId("status").append(new Option("Any status", "any"));

byId("filters").addEventListener("input", (event) => changeView(readControls(), event.target.id === "search"));
byId("clear").addEventListener("click", () => changeView(DEFAULT_VIEW));
byId("more").addEventListener("click", () => showFirst((current.shown += PAGE_ITEMS)));
byId("save").addEventListener("click", () => saveCsv(current.chosen));
byId("print").addEventListener("click", () => window.print());
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", () => byId("cases").scrollIntoView());
}
window.addEventListener("hashchange", followAddress);
window.addEventListener("beforeprint", () => showFirst(Math.max(MAX_PRINTED, current.shown)));
window.addEventListener("afterprint", () => showFirst(current.shown));

byId("workbench").hidden = false;
followAddress();
if (location.hash.length > 1) byId("cases").scrollIntoView();
