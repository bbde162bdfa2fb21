"""The parts of the page that show figures."""

import polars as pl
from polars import col

from recon.display import format_count, format_label, format_percent, format_value
from recon.markup import Markup, grid, joined, tag
from recon.reports.overview import Overview
from recon.reports.page.cases import clipped
from recon.reports.subjects.subject import as_text
from recon.reports.wording import MEANINGS

MOST_CURRENCIES = 200
MOST_REJECTED = 200
_CURRENCIES_ABREAST = 3


def section(title: str, lead: str, *content: object) -> Markup:
    return tag("section", tag("h2", title), tag("p.lead", lead), *content, id=title.lower().replace(" ", "-"))


def bar(part: int, whole: int, kind: str = "") -> Markup:
    return tag("div.bar", tag(f"div.fill{kind}", style=f"width:{100 * part / max(whole, 1):.2f}%"))


def scrolling(table: Markup) -> Markup:
    return tag("div.scroll", table)


class Sections:
    def __init__(self, overview: Overview) -> None:
        self._overview, self._outcomes, self._balance = overview, overview.outcomes, overview.balance
        self._money = self._balance.money.head(MOST_CURRENCIES)
        self.notes: list[str] = []  # What the sections made so far leave out.
        if aside := ", ".join(
            f"{rows:,} {format_label(name).lower()}" for name, rows in self._outcomes.set_aside.items()
        ):
            self.notes.append(f"Only open cases are listed. The balance also has these rows: {aside}.")
        if (currencies := self._balance.money.height) > MOST_CURRENCIES:
            self.notes.append(f"Totals are shown for the {MOST_CURRENCIES} commonest of {currencies:,} currencies.")

    def verdict(self) -> Markup:
        outcomes, cases = self._outcomes, self._overview.cases.height

        def tile(kind: str, name: str, value: object, detail: str) -> Markup:
            return tag(f"div.tile.{kind}", tag("div.name", name), tag("div.value", value), tag("div.detail", detail))

        proof = ("bad", "Proof", "Fails", "Do not rely on this report") if self._balance.failure else None
        waiting = f", and {outcomes.set_aside['pending']:,} pending" if "pending" in outcomes.set_aside else ""
        rate = format_percent(outcomes.matched, outcomes.rows)
        tiles = tag(
            "div.tiles",
            tile(*proof or ("good", "Proof", "Holds", "Every row is accounted for")),
            tile("plain", "Matched", rate, f"{outcomes.matched:,} of {format_count(outcomes.rows, 'row')}"),
            tile(
                "warn" if cases else "good",
                "Open cases",
                cases,
                format_count(outcomes.unmatched, "unmatched row") + waiting,
            ),
            tile("bad" if outcomes.rejected else "plain", "Rejected", outcomes.rejected, "Rows that could not be read"),
        )
        return joined(tiles, self._balance.failure and tag("p.failure", self._balance.failure[:1000], role="alert"))

    def causes(self) -> Markup | None:
        items = [
            tag(
                "li",
                tag("b", format_label(finding["cause"])),
                tag("span", finding["message"]),
                _setting(finding["setting"]),
            )
            for finding in self._overview.findings
        ]
        return section("Likely causes", "Many breaks share these.", tag("ul.causes", *items)) if items else None

    def balance(self) -> Markup:
        money = self._money.with_columns(clipped(col("Currency")))
        if money["Currency"].is_null().all():
            money = money.drop("Currency")
        if self._balance.failure:
            lead = "The differences should add up to target minus source."
        elif not self._balance.totals_agree:
            lead = "The totals differ. The columns on the right account for all of the difference."
        else:
            lead = "The totals agree."
        return section("Balance", lead, scrolling(grid(money.columns, money.rows())))

    def rules(self) -> Markup:
        outcomes = self._outcomes
        shares = [(name[:200], rows, "") for name, rows in outcomes.by_rule.items()]
        shares += [(format_label(name), rows, ".aside") for name, rows in outcomes.set_aside.items()]
        shares += [("Unmatched", outcomes.unmatched, ".warn")] * bool(outcomes.unmatched)
        shares += [("Rejected", outcomes.rejected, ".bad")] * bool(outcomes.rejected)
        lines = [
            (name, rows, tag("div.share", bar(rows, outcomes.rows, kind), format_percent(rows, outcomes.rows)))
            for name, rows, kind in shares
        ]
        rows = self._balance.rows
        sides = grid(
            ["Outcome", *map(format_label, rows["Side"])], [(column.name, *column) for column in rows.drop("Side")]
        )
        return tag(
            "div.halves",
            section("Match rate by rule", "Rows of both sides.", grid(["Rule", "Rows", "Share"], lines)),
            section("Rows", "Each row has one outcome.", sides),
        )

    def types(self) -> Markup | None:
        lead = "A case's amount is the money on its larger side. Its difference is target minus source."
        return self._by_currency("Open cases by type", lead, "Type", self._overview.by_type)

    def ageing(self) -> Markup | None:
        if (by_age := self._overview.by_age) is None:
            return None
        return self._by_currency("Ageing", "Open cases, by the days since they were first seen.", "Age", by_age)

    def _by_currency(self, title: str, lead: str, heading: str, totals: pl.DataFrame) -> Markup | None:
        having = set(totals["currency"])
        currencies = [currency for currency in self._money["Currency"] if currency in having]
        tables = [
            scrolling(_abreast(heading, totals, currencies[first : first + _CURRENCIES_ABREAST]))
            for first in range(0, len(currencies), _CURRENCIES_ABREAST)
        ]
        return section(title, lead, *tables) if tables else None

    def rejected(self) -> Markup | None:
        if not (count := self._outcomes.rejected):
            return None
        names = ["side", "row", "id", "reference", "column", "value", "reason"]
        rows = self._overview.subject.table("rejected", names).head(MOST_REJECTED).collect()
        if count > MOST_REJECTED:
            self.notes.append(f"The first {MOST_REJECTED} of {count:,} rejected rows are listed.")
        table = grid(
            [format_label(name) for name in names],
            rows.select(clipped(as_text(name, rows.schema[name])) for name in names).rows(),
        )
        return section("Rejected rows", "These could not be read, and are in no total of money.", scrolling(table))


def _setting(setting: str | None) -> Markup | None:
    return tag("code", setting) if setting else None


def _abreast(heading: str, totals: pl.DataFrame, currencies: list[str | None]) -> Markup:
    """A line for each value of the first column, and three columns for each currency."""
    shown = totals.filter(col("currency").is_in(currencies, nulls_equal=True))
    figures = shown.select(pl.first(), "currency", "cases", "size", "difference")
    overall = figures.group_by("currency").agg(col("cases", "size", "difference").sum())
    values = {(row[0], row[1]): row[2:] for row in figures.rows()} | {(None, row[0]): row[1:] for row in overall.rows()}

    def line(name: str | None, first: Markup) -> Markup:
        cells = (values.get((name, currency), ("–", "", "")) for currency in currencies)
        return tag("tr", first, *(triple("td", *of_currency) for of_currency in cells))

    def triple(name: str, first: object, *others: object) -> Markup:
        return joined(tag(f"{name}.number.first", first), *(tag(f"{name}.number", value) for value in others))

    names = tag(
        "tr", tag("th"), *(tag("th.currency", format_value(currency)[:200], colspan=3) for currency in currencies)
    )
    header = tag("tr", tag("th", heading), *(triple("th", "Cases", "Amount", "Difference") for _ in currencies))
    lines = [
        line(
            name,
            tag("td", tag(f"span.type.{name}", format_label(name), title=MEANINGS[name]) if name in MEANINGS else name),
        )
        for name in shown.to_series().unique().sort()
    ]
    head = tag("thead", names if any(currencies) else None, header)
    return tag("table.types", head, tag("tbody", *lines), tag("tfoot", line(None, tag("td", "Total"))))
