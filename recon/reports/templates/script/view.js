// A view is a search, filters and an order. It lives in the address, as in "#type=date_mismatch&currency=EUR", and the
// controls and the list both follow from that. So a reload, Back, and a link that is passed on all show the same.

const DEFAULT_VIEW = {
  search: "",
  status: "open",
  type: "",
  currency: "",
  scope: "",
  new: "",
  age: "",
  owner: "",
  sort: "difference",
};

const collator = new Intl.Collator("en", { numeric: true });
const valuesOf = (pick) => distinct(items.flatMap(pick)).sort(collator.compare);
const currenciesOf = (item) => item.money.map((part) => part.currency ?? NONE);
const hasAges = items.some((item) => item.age != null);

// Offers values under their own names, unless no item has any.
const offer = (values) => (values.every((value) => !value || value === NONE) ? [] : values.map((it) => [it, it]));

// An age is a range of days, such as "8..30" or "31..". There is one for each band of the table of ageing.
function offerAges() {
  const bands = Object.entries(data.ageBands);
  const firstDay = (position) => (position ? bands[position - 1][1] + 1 : "");
  const ranges = bands.map(([name, lastDay], position) => [`${firstDay(position)}..${lastDay ?? ""}`, name]);
  const olderThan = bands.slice(1, -2).map(([, lastDay]) => [`${lastDay + 1}..`, `Over ${lastDay} days`]);
  return [...ranges, ...olderThan];
}

function isWithin(days, range) {
  const [first, last] = range.split("..");
  return days != null && (!first || Number(days) >= Number(first)) && (!last || Number(days) <= Number(last));
}

// Each filter has the [value, text] of the options that it adds to its control, and a test of an item against a value.
const FILTERS = {
  status: {
    options: Object.keys(NOUNS)
      .filter((status) => status in data.rowsLeftOut || items.some((item) => item.status === status))
      .filter((status) => status !== DEFAULT_VIEW.status)
      .map((status) => [status, label(NOUNS[status][1])]),
    passes: (item, status) => status === "any" || item.status === status,
  },
  type: {
    options: valuesOf((item) => item.case_type).map((type) => [type, label(type)]),
    passes: (item, type) => item.case_type === type,
  },
  currency: {
    options: offer(valuesOf(currenciesOf)),
    passes: (item, currency) => currenciesOf(item).includes(currency),
  },
  scope: {
    options: offer(valuesOf((item) => item.scope)),
    passes: (item, scope) => item.scope === scope,
  },
  new: {
    options: [
      items.some((item) => item.is_new != null) && ["run", "New in the last run"],
      hasAges && ["..0", "First seen on the last day"],
      hasAges && ["..6", "First seen in the last 7 days"],
    ].filter(Boolean),
    passes: (item, value) => (value === "run" ? item.is_new === "true" : isWithin(item.age_days, value)),
  },
  age: {
    options: hasAges ? offerAges() : [],
    passes: (item, range) => isWithin(item.age, range),
  },
  owner: {
    options: hasAges ? [...offer(valuesOf((item) => item.owner)), [NONE, "No owner"]] : [],
    passes: (item, owner) => (item.owner ?? NONE) === owner,
  },
};

// Gives an item's largest difference or size. Under a filter of currency, only its money in that currency counts.
function largest(item, figure, view) {
  const parts = item.money.filter((part) => !view.currency || (part.currency ?? NONE) === view.currency);
  return Math.max(0, ...parts.map((part) => Math.abs(part[figure])));
}

// Each order gives an item the values to sort it by, the least first.
const ORDERS = {
  difference: (item, view) => [-largest(item, "difference", view), -largest(item, "size", view)],
  largest: (item, view) => [-largest(item, "size", view)],
  smallest: (item, view) => [largest(item, "size", view)],
  oldest: (item) => [item.firstDay],
  newest: (item) => [-item.lastDay],
  reference: (item) => [item.reference],
};

function compareKeys(a, b) {
  for (const [position, value] of a.entries()) {
    const order = typeof value === "string" ? collator.compare(value, b[position]) : value - b[position];
    if (order) return order;
  }
  return 0;
}

// Returns the items of a view in order, and those `elsewhere` that its search finds but its filters leave out.
function selectItems(view) {
  const query = view.search.trim();
  const partings = query && readQuery(query);
  const grades = new Map(items.map((item) => [item, query ? gradeItem(item, partings) : EXACTLY]));
  const found = items.filter((item) => grades.get(item));
  const passes = (item) => Object.keys(FILTERS).every((name) => !view[name] || FILTERS[name].passes(item, view[name]));

  // What a search finds exactly comes first, unless the reader has chosen an order.
  const rank = (item) => (view.sort === DEFAULT_VIEW.sort ? -grades.get(item) : 0);
  const sort = (unsorted) =>
    unsorted
      .map((item) => ({ item, key: [rank(item), ...ORDERS[view.sort](item, view), Number(item.number)] }))
      .sort((a, b) => compareKeys(a.key, b.key))
      .map(({ item }) => item);
  return { chosen: sort(found.filter(passes)), elsewhere: query ? sort(found.filter((item) => !passes(item))) : [] };
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = {};
  for (const [name, usual] of Object.entries(DEFAULT_VIEW)) view[name] = given.get(name) || usual;
  if (!Object.hasOwn(ORDERS, view.sort)) view.sort = DEFAULT_VIEW.sort;
  if (!Object.hasOwn(NOUNS, view.status) && view.status !== "any") view.status = DEFAULT_VIEW.status;
  return view;
}

function writeAddress(view) {
  return `#${new URLSearchParams(Object.entries(view).filter(([name, value]) => value !== DEFAULT_VIEW[name]))}`;
}

function readControls() {
  return Object.fromEntries(Object.keys(DEFAULT_VIEW).map((name) => [name, byId(name).value]));
}

// A link may come from another day's page, and name a value that this one lacks. Its control must show it all the same.
function setControls(view) {
  for (const name of Object.keys(FILTERS)) {
    const control = byId(name);
    const isOffered = [...control.options].some((option) => option.value === view[name]);
    if (!isOffered) control.append(new Option(showText(view[name]), view[name]));
    control.hidden = control.options.length < 2;
    control.classList.toggle("active", view[name] !== DEFAULT_VIEW[name]);
  }
  for (const [name, value] of Object.entries(view)) {
    if (byId(name).value !== value) byId(name).value = value;
  }
}

const describeControl = (control) => `${control.getAttribute("aria-label")}: ${control.selectedOptions[0].text}`;

// Names a view in the words of its controls, for the printed page.
function describeView(view) {
  const filters = Object.keys(FILTERS).filter((name) => view[name]);
  const named = [...filters, "sort"].map((name) => describeControl(byId(name)));
  return [...(view.search.trim() ? [`Search: “${view.search.trim()}”`] : []), ...named].join(" · ");
}
