"""Amounts written as text."""

import itertools
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon import ReconError
from recon.connectors.frames import Frame
from recon.parsing import text_amounts
from tests.feeds.reading import DAY, amounts, by_row, column, read

DRESSES = {
    "minus": ("{}", "-{}"),
    "plus": ("+{}", "−{}"),
    "trailing minus": (" {} ", "{}-"),
    "parentheses": ("${}", "(${})"),
    "sign first": ("£{}", "-£{}"),
    "symbol first": ("R$ {}", "R$ -{}"),
    "symbol last": ("{}\u00a0€", "-{}\u00a0€"),
    "code": ("CHF {}", "CHF {}-"),
    "CR and DR": ("{} CR", "{}Dr"),
    "DR only": ("{}", "{} DR"),
}
MARKS = [(mark, gap) for mark in ".," for gap in ("", ".", ",", " ", "\u00a0", "\u202f", "'", "’") if gap != mark]


@pytest.mark.parametrize("dress", DRESSES)
def test_random_amounts_read_back(dress):
    rng = random.Random(dress)
    for mark, gap in MARKS:
        cents = [-150, *(rng.choice((1, -1)) * rng.randrange(10 ** rng.randint(1, 16)) for _ in range(60))]
        written = []
        for cent in cents:
            whole, decimals = f"{abs(cent) // 100:,}".replace(",", gap), f"{abs(cent) % 100:02}"
            decimals = rng.choice([decimals, decimals + "0", decimals.rstrip("0")]) if written else decimals
            written.append(DRESSES[dress][cent < 0].format(whole + (mark + decimals if decimals else "")))
        reading = column("amount", written)
        assert by_row(reading, "amount") == [cent * 100 for cent in cents], (mark, gap)
        assert reading.describe()["conventions"]["decimal_mark"] == [mark]


@pytest.mark.parametrize(
    "written, meant",
    [
        (["1,234", "5.50"], ["1234", "5.5"]),
        (["1,234", "5,50"], ["1.234", "5.5"]),
        (["1.234", "1.234.567"], ["1234", "1234567"]),
        (["1.234", "0.125"], ["1.234", "0.125"]),
        (["1,234", "1234,567"], ["1.234", "1234.567"]),
        (["12,34,567.80", "$.23", "1.5e3", "12.", "'-4.00"], ["1234567.8", "0.23", "1500", "12", "-4"]),
        (["12,-", "3,50 S", "4,00 H", "1 234"], ["12", "-3.5", "4", "1234"]),
        (["Rs.500", "Rs.1.25"], ["500", "1.25"]),
        (["１２．５０"], ["12.5"]),
    ],
)
def test_the_whole_column_decides(written, meant):
    assert amounts(column("amount", written)) == meant


@pytest.mark.parametrize(
    "bad",
    [
        *("n/a", "NaN", "inf", "#DIV/0!", "about 12", "12k", "1.2M", "5 MIO", "12%", "1.2.3", "1,23,4", "12 34"),
        *("1 2", "--5", "-5-", "(5", "-5 CR", "1e-400", "2026-03-02", "12#", "$", "-"),
    ],
)
def test_anything_else_is_rejected(bad):
    reading = column("amount", ["1.50", bad, "2.50"])
    assert amounts(reading) == ["1.5", None, "2.5"]
    assert reading.rejected["value"].item() == bad


def test_reasons_hold_in_any_convention():
    reading = column("amount", ["1,50", "2,50", "3,50", "1.000,00001 €", "4.50", " ", "99.999.999.999.999.999,00"])
    assert [reason.split(";")[0] for reason in reading.rejected["reason"]] == [
        "amount has more than 4 decimals",
        "amount does not fit the decimal mark of its column",
        "amount is missing",
        "amount is too large for scale 4",
    ]


def test_two_readings_stop_the_run():
    with pytest.raises(ReconError, match=r"""'\$1,234' is 1234 with decimal_mark = "." and 1.234 with decimal_mark"""):
        column("amount", ["12", "$1,234", "5,678"])
    assert amounts(column("amount", ["1,234"], decimal_mark=".")) == ["1234"]
    assert amounts(column("amount", ["1,234", "1.5"], decimal_mark=",")) == ["1.234", None]


@pytest.mark.parametrize("written", [["1.50", "1,50"], ["1.50", "2.50", "1,50", "1,234"], ["1.234", "1,234"]])
def test_a_mixture_stops_the_run(written):
    with pytest.raises(ReconError, match="decimal_mark"):
        column("amount", written)


def test_a_databases_numbers_are_plain():
    class Database(Frame):
        has_plain_numbers = True

    rows = pl.DataFrame({"reference": "A", "amount": ["1.234"], "date": DAY, "debit": -5})

    assert amounts(read(Database(rows))) == ["1.234"]
    with pytest.raises(ReconError, match="debit_sign"):
        read(Database(rows), debit="debit")


def test_currencies_beside_amounts_are_never_mixed_up():
    with pytest.raises(ReconError, match="must not be added up"):
        column("amount", ["$1.00", "€2.00"])
    assert amounts(column("amount", ["1.00 EUR", "2.00 USD"], currency_code="EUR")) == ["1", None]


def test_only_credits_marked():
    with pytest.raises(ReconError, match="unmarked"):
        column("amount", ["10.00", "4.00 CR", "0", "0"])
    assert amounts(column("amount", ["10.00", "4.00 CR"], unmarked="debit")) == ["-10", "4"]


def two_columns(debits, credits, **options):
    rows = pl.DataFrame(itertools.zip_longest(debits, credits), ["out", "in"], orient="row").with_columns(date=DAY)
    return amounts(read(rows, debit="out", credit="in", reference=None, **options))


def test_debits_of_either_sign_with_a_refund():
    credits = ["", "-", "0,00", "1.000"]
    assert two_columns(["10,00", "20,00", "-5,00"], credits) == ["-10", "-20", "5", "1000"]
    assert two_columns(["-10,00", "-20,00", "5,00"], credits) == ["-10", "-20", "5", "1000"]
    assert two_columns([-10, -20, 5], [None, None, None, 7]) == ["-10", "-20", "5", "7"]
    assert two_columns(["10.00 DR", "5.00 CR", "3.00", "x", ""], []) == ["-10", "5", "-3", None, None]


def test_as_many_refunds_as_debits():
    with pytest.raises(ReconError, match="'-5' is a refund with debit_sign = 1 and a payment with debit_sign = -1"):
        two_columns(["10", "-5"], [])
    assert two_columns(["10", "-5"], [], debit_sign=1) == ["-10", "5"]
    assert two_columns([10, -5], [None], debit_sign=-1) == ["10", "-5"]


@pytest.mark.parametrize("written", [[10, 20, -3, 5, 6], [-10, -20, 3, 5, 6], ["10", "20.0", "(3)", "5", "6"]])
def test_direction_column(written):
    rows = pl.DataFrame({"amount": written, "side": ["D", " debit", "DBIT", "Cr", "sale"], "date": DAY})
    reading = read(rows, direction="side", reference=None)
    assert amounts(reading) == ["-10", "-20", "3", "5", None]
    assert reading.rejected.select("column", "value").row(0) == ("side", "sale")
    assert amounts(read(rows, direction="side", credit_words=["Sale"], reference=None))[-1] == "6"


@pytest.mark.parametrize(
    "text, amount",
    [("12.50(Dr)", "-12.5"), ("12.50 (Cr)", "12.5"), ("12.50 Debit", "-12.5"), ("S/. 12.50", "12.5"), (" $-  ", "0")],
)
def test_other_dress(text, amount):
    assert amounts(column("amount", [text])) == [amount]


def test_currencies_of_three_decimals(file):
    lines = ["reference,amount,currency,date", "A,12.500,KWD,2026-03-02", "B,1.234,bhd,2026-03-02"]
    assert amounts(read(file(*lines))) == ["12.5", "1.234"]
    assert amounts(read(file(*lines, "C,7.250,IQD,2026-03-02"))) == ["12.5", "1.234", "7.25"]
    for other in ("C,1.234,IDR,2026-03-02", 'C,"1,234",KWD,2026-03-02'):
        with pytest.raises(ReconError, match="two ways"):
            read(file(*lines, other))


@pytest.mark.parametrize(
    "lines, options",
    [
        (["date,out,in", "2026-03-02,5,", "2026-03-02,,-6"], {"debit": "out", "credit": "in"}),
        (["date,amount,way", "2026-03-02,5,S", "2026-03-02,-6,H"], {"direction": "way"}),
    ],
)
def test_credits_written_negative(file, lines, options):
    with pytest.raises(ReconError, match="'-6' is money in with credit_sign = -1"):
        read(file(*lines), reference=None, **options)
    assert amounts(read(file(*lines), reference=None, credit_sign=-1, **options)) == ["-5", "6"]
    assert amounts(read(file(*lines), reference=None, credit_sign=1, **options)) == ["-5", "-6"]


def test_a_quiet_day_of_refunds_among_other_files(file, tmp_path):
    file("date,out", "2026-03-02,10.00", "2026-03-02,20.00", name="monday.csv")
    file("date,out", "2026-03-03,-5.00", name="tuesday.csv")
    with pytest.raises(ReconError, match=r"tuesday.*other files, so '-5.00' is a refund with debit_sign = 1"):
        read(tmp_path, debit="out", reference=None)
    assert amounts(read(tmp_path, debit="out", reference=None, debit_sign=1)) == ["-10", "-20", "5"]
    file("date,out", "2026-03-03,-5.00", "2026-03-03,-6.00", name="tuesday.csv")  # As good a case: another bank's.
    assert amounts(read(tmp_path, debit="out", reference=None)) == ["-10", "-20", "-5", "-6"]


def test_many_refunds_are_outvoted_too(file, tmp_path):
    file("date,out", *["2026-03-02,10.00"] * 20, name="monday.csv")
    file("date,out", *["2026-03-03,-5.00"] * 6, name="tuesday.csv")
    with pytest.raises(ReconError, match=r"tuesday.*unlike the feed's other files.*a feed of their own"):
        read(tmp_path, debit="out", reference=None)


@pytest.mark.parametrize(
    "code, expected",
    [("EUR", [None, None, "7", None]), ("CAD", ["5", None, None, None]), ("SEK", [None, None, None, "8"])],
)
def test_a_sign_that_cannot_be_the_rows_currency(code, expected):
    assert amounts(column("amount", ["$5.00", "£6.00", "7.00 €", "8.00 kr"], currency_code=code)) == expected


@pytest.mark.parametrize(
    ("amount", "currency", "is_read"),
    [
        *[("USD 5", "RMB", False), ("USD 5", "euro", False), ("AED 5", "€", False), ("USD 5", "Ft", False)],
        *[("R$ 5", "USD", False), ("US$5", "USD", True), ("EUR 5", "€", True), ("$5", "FJD", True)],
    ],
)
def test_a_code_beside_an_amount_must_fit_the_rows_currency(amount, currency, is_read):
    rows = pl.DataFrame({"reference": "A", "amount": amount, "currency": currency, "date": DAY})
    assert amounts(read(rows)) == ["5" if is_read else None]


def test_dollars_are_not_compared_with_pounds(file, tmp_path):
    dollars, pounds, codes = (
        file("date,reference,amount", f"2026-03-02,A1,{it}5.00", name=f"{n}.csv")
        for n, it in enumerate(["$", "£", "USD "])
    )
    assert recon.reconcile(dollars, codes).matches.collect().height == 2
    for run in (
        lambda: recon.reconcile(dollars, pounds).matches.collect(),
        lambda: read([dollars, pounds]),
        lambda: recon.Store(tmp_path / "store").add(dollars, pounds, as_of="2026-03-03"),
    ):
        with pytest.raises(ReconError, match=r"in \$ and others in £.*currency_code"):
            run()


def random_cell(rng, mark):
    """Mostly an amount with that mark; sometimes one character is changed, added or dropped."""
    gap = rng.choice(["", "," if mark == "." else "."])
    whole = f"{rng.randrange(10 ** rng.randint(1, 14)):,}".replace(",", gap)
    decimals = "".join(rng.choices("0012345679", k=rng.choice([0, 1, 2, 2, 2, 2, 3, 4, 6])))
    cell = rng.choice(["", "-"]) + whole + (mark + decimals if decimals else "")
    if rng.random() < 0.3:
        place = rng.randint(0, len(cell))
        cell = cell[:place] + rng.choice(["", *"0.,-+eE $(_"]) + cell[place + rng.randint(0, 1) :]
    return cell


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("decimals", [0, 2, 4, 8])
def test_the_quick_step_reads_what_the_general_one_does(monkeypatch, mark, decimals):
    rng = random.Random(f"{mark}{decimals}")
    cells = [random_cell(rng, mark) for _ in range(3000)] + [f"1{mark}e5", f"{mark}50", f"+1{mark}50", "inf", None]
    cents = [cell for cell in cells if cell is None or cell[-3:-2] == mark]
    ungrouped_first = sorted(cents, key=lambda cell: ("," if mark == "." else ".") in (cell or ""))
    columns = [pl.Series(each) for each in (cells, cents, ungrouped_first)]
    for text in columns:
        assert text_amounts._parse_plain(text, mark, decimals)["mark"].count() > 100
    both_steps = [text_amounts.parse_amounts(text, decimals) for text in columns]

    nothing = pl.DataFrame(schema={"units": pl.Int64, "mark": pl.UInt8})
    monkeypatch.setattr(text_amounts, "_parse_plain", lambda text, *_: nothing.clear(len(text)))
    for text, parsed in zip(columns, both_steps, strict=True):
        general = text_amounts.parse_amounts(text, decimals)
        assert_frame_equal(*(each.with_columns(text=text).drop_nulls("text") for each in (parsed, general)))


def test_a_column_read_in_slices(thresholds):
    written = ["1.50"] * 8 + ["1,234", None] + ["2.50 DR"] * 8 + ["$3"]
    assert amounts(column("amount", written)) == ["1.5"] * 8 + ["1234", None] + ["-2.5"] * 8 + ["3"]


@pytest.mark.parametrize("code", ["EUR", "JPY", "XOF", "BGN", "HRK", "CNH", "BTC"])
def test_currency_codes(code):
    assert amounts(column("amount", [f"5 {code}"])) == ["5"]


@pytest.mark.parametrize("code", ["XXX", "XTS", "CHE", "USN", "COU", "XAU", "SVC"])
def test_codes_that_nobody_pays_in_are_no_currencies(code):
    assert amounts(column("amount", [f"5 {code}"])) == [None]


@pytest.mark.parametrize("last", ["USD", "usd", "JPY", None])
def test_a_currency_that_the_first_rows_do_not_show(thresholds, last):
    codes = ["EUR", "USD"] * 12
    assert by_row(column("currency", [*codes, last]), "currency") == [*codes, last and last.upper()]
