"""One month of made-up payments, as various ledgers and banks would export them, each with the right options."""

import csv
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from recon import Feed

NAMES = [
    f"{first} {second}" for first in ("Alder", "Birch", "Cedar", "Hazel", "Larch") for second in ("Foods", "Tools")
]
NAMES += ["Rowan Freight", "Willow Print", "Aspen Clinic", "Maple Hotels", "Spruce Energy", "Poplar Media"]


@dataclass(frozen=True)
class Payment:
    number: int
    day: date
    cents: int
    name: str
    invoice: str
    balance: int = 0

    def pick(self, money_in, money_out):
        return money_in if self.cents > 0 else money_out

    def split(self, write):
        """The money in and the money out, of which one is blank."""
        return self.pick((write(self.cents), ""), ("", write(-self.cents)))


def make_books(seed, count=90, days=27, first_day=date(2026, 3, 1)):
    """The ledger's payments and the bank's. A few are in one only, and the bank books them up to five days later."""
    draw, ledger, bank = random.Random(seed), [], []
    for number in range(count):
        cents = draw.choice([draw.randint(500, 900_000)] * 9 + [4900]) * draw.choice([1, -1, -1])
        day = first_day + timedelta(draw.randrange(days))
        payment = Payment(number, day, cents, draw.choice(NAMES), f"INV-{20400 + number}")
        if draw.random() < 0.95:
            ledger.append(payment)
        if draw.random() < 0.92:
            day += timedelta(draw.choice([0, 0, 1, 1, 2, 5]))
            bank.append(replace(payment, day=day, invoice=payment.invoice if draw.random() < 0.6 else ""))
    return _add_balances(ledger, 1_250_000), _add_balances(bank, 1_312_345)


def _add_balances(payments, balance):
    payments = sorted(payments, key=lambda payment: payment.day)
    return [replace(it, number=n, balance=(balance := balance + it.cents)) for n, it in enumerate(payments, 1)]


def point(cents):
    return f"{cents / 100:.2f}"


def grouped(cents):
    return f"{cents / 100:,.2f}"


def comma(cents):
    return grouped(cents).translate(str.maketrans(",.", ".,"))


@dataclass(frozen=True)
class Layout:
    header: str  # The names, between bars. Empty for a file without a header.
    cells: Callable[[Payment], list]
    options: dict
    separator: str = ","
    encoding: str = "utf-8"
    is_newest_first: bool = False
    titles: list = field(default_factory=list)
    second_leg: Callable[[Payment], list] | None = None

    def make_feed(self, path):
        return Feed(path, **{"currency": None, "reference": None} | self.options)

    def write(self, path, payments):
        with open(path, "w", encoding=self.encoding, newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            writer.writerows([*self.titles, *([self.header.split("|")] if self.header else [])])
            for payment in reversed(payments) if self.is_newest_first else payments:
                writer.writerows(leg(payment) for leg in (self.cells, self.second_leg) if leg)
        return str(path)


LEDGERS = {
    "debit and credit": Layout(
        "Entry No|Date|Invoice|Name|Debit|Credit|Balance",
        lambda p: [p.number, f"{p.day:%d/%m/%Y}", p.invoice, p.name, *p.split(grouped), grouped(p.balance)],
        {"date": "Date", "credit": "Debit", "debit": "Credit", "reference": "Invoice", "description": "Name"},
    ),
    "cents": Layout(
        "id|created_at|due_on|value|tax|customer|order",
        lambda p: [p.number, f"{p.day}T10:00:00Z", p.day + timedelta(30), p.cents, p.cents // 6, p.name, p.invoice],
        {"date": "created_at", "amount": "value", "minor_digits": 2, "reference": "order", "description": "customer"},
    ),
    "no year": Layout(
        "Umsatz|S/H|Konto|Gegenkonto|Belegdatum|Belegfeld|Text",
        lambda p: [comma(abs(p.cents)), p.pick("S", "H"), 1200, 1400, f"{p.day:%d%m}", p.invoice, p.name],
        {"date": "Belegdatum", "date_format": "%d%m", "year_start": "2026-01-01", "amount": "Umsatz", "sign": -1}
        | {"direction": "S/H", "reference": "Belegfeld", "description": "Text"},
        ";",
    ),
    "journal": Layout(
        "Journal|Date|Account|Reference|Narration|Net",
        lambda p: [p.number, f"{p.day:%d %b %Y}", "Current", p.invoice, p.name, point(p.cents)],
        {"date": "Date", "amount": "Net", "description": "Narration", "filter": "Account = 'Current'"}
        | {"reference": "Reference"},
        second_leg=lambda p: [
            *(p.number, f"{p.day:%d %b %Y}", p.pick("Sales", "Costs"), p.invoice, p.name, point(-p.cents))
        ],
    ),
    "kinds": Layout(
        "Posted|Kind|Party|Doc|Total",
        lambda p: [p.day, p.pick("Sale", ("Bill", "Wages")[p.number % 2]), p.name, p.invoice, point(abs(p.cents))],
        {"date": "Posted", "amount": "Total", "direction": "Kind", "credit_words": ["Sale"], "reference": "Doc"}
        | {"debit_words": ["Bill", "Wages"], "description": "Party"},
    ),
}

BANKS = {
    "german": Layout(
        "Buchungstag|Wert|Empfänger|Verwendungszweck|Betrag|Währung",
        lambda p: [
            f"{p.day:%d.%m.%y}",
            f"{p.day:%d.%m.%y}",
            p.name.upper(),
            f"Zahlung {p.invoice}",
            comma(p.cents),
            "EUR",
        ],
        {"date": "Buchungstag", "amount": "Betrag", "description": ["Empfänger", "Verwendungszweck"]},
        ";",
        "cp1252",
        titles=[["Konto", "1234"], []],
    ),
    "finnish": Layout(
        "Rivi|Kirjaus|Saaja|Viite|Pano|Otto|Jäljellä",
        lambda p: [p.number, f"{p.day:%d.%m.%Y}", p.name, p.invoice, *p.split(comma), comma(p.balance)],
        {"date": "Kirjaus", "credit": "Pano", "debit": "Otto", "reference": "Viite", "description": "Saaja"},
        ";",
        is_newest_first=True,
    ),
    "no header": Layout(
        "",
        lambda p: [f"{p.day:%m/%d/%Y}", point(p.balance), point(p.cents), "*", f"ACH {p.name.upper()} {p.invoice}"],
        {"has_header": False, "date": "column_0", "amount": "column_2", "description": "column_4"},
    ),
    "card": Layout(
        "Date|Merchant|Original Amount|Original Currency|Billed",
        lambda p: [
            *(f"{p.day:%d/%m/%Y}", f"{p.name.upper()} LEEDS"),
            *((point(abs(p.cents)), "GBP") if p.number % 3 else (point(abs(p.cents) * 1.2), "EUR")),
            grouped(abs(p.cents)) + p.pick(" CR", ""),
        ],
        {"date": "Date", "amount": "Billed", "unmarked": "debit", "description": "Merchant"},
    ),
    "unknown words": Layout(
        "Tanggal|Uraian|Arah|Jumlah|Status",
        lambda p: [p.day, f"{p.name} {p.invoice}", p.pick("masuk", "keluar"), point(abs(p.cents)), "ab"[p.number % 2]],
        {"date": "Tanggal", "amount": "Jumlah", "direction": "Arah", "credit_words": ["masuk"]}
        | {"debit_words": ["keluar"], "description": "Uraian"},
    ),
    "processor": Layout(
        "txn_id|created|available_on|gross|fee|net|currency|order_ref|payer",
        lambda p: [
            *(f"tx_{p.number}", p.day, p.day + timedelta(7), point(p.cents), point(fee := abs(p.cents) // 50 + 1)),
            *(point(p.cents - fee), "usd", p.invoice, p.name),
        ],
        {"date": "created", "amount": "gross", "reference": "order_ref", "description": "payer"},
    ),
}
