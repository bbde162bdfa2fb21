"""What a running balance shows beyond its own breaks: the amounts' signs, and where another account starts."""

import random

import pytest

from recon import ReconError
from tests.feeds.reading import amounts, controls, read

HEADER = "date,text,amount,balance"


def march(*lines):
    return [f"2026-03-{line}" for line in lines]


def holds(reading):
    return reading.controls["holds"].all()


UNSIGNED = march("02,a,100,1100", "03,b,40,1060", "04,c,5,1065", "05,d,0,1065", "06,e,7,1058", "07,f,3,1055")
SIGNED = ["100", "-40", "5", "0", "-7", "-3"]


@pytest.mark.parametrize("step", [1, -1])
def test_amounts_get_their_signs_from_the_balance(file, thresholds, step):
    reading = read(file(HEADER, *[",Opening balance,,1000", *UNSIGNED][::step]), reference=None)
    assert (amounts(reading), holds(reading)) == (SIGNED[::step], True)
    assert amounts(read(file(HEADER, *UNSIGNED[::step]), reference=None, opening_balance=1000)) == SIGNED[::step]


def test_a_row_whose_sign_nothing_shows_is_rejected(file, thresholds):
    more = march("08,g,1,1056", "09,h,2,1054", "10,i,4,1050", "12,k,9,64", "13,l,4,60")
    reading = read(file(HEADER, *UNSIGNED, *more), reference=None)
    assert (amounts(reading), holds(reading)) == ([None, *SIGNED[1:], "1", "-2", "-4", None, "-4"], False)
    assert "has no sign" in reading.rejected["reason"][0]


def test_each_file_is_signed_by_itself_and_may_open_where_another_closes(file, thresholds):
    paths = [
        file(HEADER, *march("01,x,20,1000"), name="a.csv"),
        file(HEADER, *UNSIGNED, name="b.csv"),
        file(HEADER, *march("08,y,5,1050", "09,z,8,1058"), name="c.csv"),
    ]
    assert amounts(read(paths, reference=None, opening_balance=1020)) == ["-20", *SIGNED, "-5", "8"]
    assert amounts(read(paths, reference=None)) == [None, *SIGNED, "-5", "8"]


@pytest.mark.parametrize("seed", range(8))
def test_signs_of_random_statements(file, thresholds, seed):
    rng, balance, lines = random.Random(seed), 500, []
    moves = [10, -10, *(rng.choice([10, -10, 25, -3]) for _ in range(12))]
    for day, move in enumerate(moves, 10):
        balance += move
        lines.append(f"2026-03-{day},x,{abs(move)},{balance}")
    step = rng.choice([1, -1])
    reading = read(file(HEADER, *lines[::step]), reference=None, opening_balance=500)
    assert amounts(reading) == [str(it) for it in moves[::step]]


DEBITS = march("02,a,10,990", "03,b,20,970", "04,c,5,965")
ONLY_FALLING = {
    "running": [HEADER, *DEBITS],
    "on a day's last line": [HEADER, *march("02,a,10,990", "03,b,20,", "03,c,5,965")],
    "of two accounts": ["date,account,amount,balance", *march("02,A,10,990", "03,B,20,70", "04,A,5,985")],
    "opening and closing": [
        "date,text,amount",
        ",Opening balance,1000",
        *march("02,a,10", "03,b,20", "04,c,5"),
        ",Closing balance,965",
    ],
}


@pytest.mark.parametrize("lines", ONLY_FALLING.values(), ids=ONLY_FALLING)
def test_a_balance_that_only_falls_leaves_the_signs_open(file, thresholds, lines):
    path = file(*lines)
    with pytest.raises(ReconError, match=r'bank\.csv has amounts without signs.* money out with unmarked = "debit"'):
        read(path, reference=None)
    assert amounts(read(path, reference=None, unmarked="credit")) == ["10", "20", "5"]
    for options in ({"unmarked": "debit"}, {"sign": -1}):
        assert amounts(read(path, reference=None, **options)) == ["-10", "-20", "-5"]


@pytest.mark.parametrize("lines, expected", [(DEBITS, ["-10", "-20", "-5"]), (UNSIGNED, SIGNED)])
def test_one_option_serves_days_with_and_without_money_in(file, lines, expected):
    assert (
        amounts(read(file(HEADER, *lines[::-1]), reference=None, unmarked="balance", opening_balance=1000))
        == expected[::-1]
    )


def test_a_card_whose_other_files_have_signs_may_have_a_day_of_repayments(file):
    paths = [file(HEADER, *march("01,x,-7,1000"), name="a.csv"), file(HEADER, *DEBITS, name="b.csv")]
    assert amounts(read(paths, reference=None)) == ["-7", "10", "20", "5"]


def test_a_balance_that_has_lost_its_minus_sign_breaks(file):
    reading = read(
        file(HEADER, *march("05,d,-1,49", "04,c,90,50", "03,b,-5,40", "02,a,5,45", "01,z,1,40")), reference=None
    )
    assert reading.controls.filter(holds=False).select("stated", "found", "line").rows() == [(50, 130, 3)]


def test_amounts_that_stay_positive(file):
    assert amounts(read(file(HEADER, *UNSIGNED), reference=None, unmarked="credit"))[:2] == ["100", "40"]
    invoices = read(file(HEADER, *march("02,a,9,9", "03,b,9,0", "04,c,9,9", "05,d,4,4", "06,e,4,0")), reference=None)
    assert (amounts(invoices), invoices.controls) == (["9", "9", "9", "4", "4"], None)


CURRENT = march("02,a,-1,101", "04,b,2,103", "06,c,4,107", "08,d,-8,99")
SAVINGS = march("03,e,5,905", "05,f,-7,898", "07,g,3,901", "09,h,1,902")


@pytest.mark.parametrize("step", [1, -1])
def test_accounts_that_stand_one_below_the_other(file, thresholds, step):
    reading = read(file(HEADER, *CURRENT[::step], "Savings", HEADER, *SAVINGS[::step]), reference=None)
    assert sorted(it[1:3] for it in controls(reading)) == [("902", "902"), ("99", "99")]
    reading = read(file(HEADER, *CURRENT[::step], *(SAVINGS[:2] + SAVINGS[3:])[::step]), reference=None)
    assert reading.controls.filter(holds=False).select("stated", "found").rows() == [(902, 899)]


@pytest.mark.parametrize(
    "lines",
    [CURRENT[:3] + CURRENT[1:], CURRENT + CURRENT, march("20,x,1,51", "21,y,2,53") + CURRENT],
    ids=["overlapping", "twice", "a gap between"],
)
def test_exports_of_one_account_that_are_pasted_together(file, thresholds, lines):
    assert not holds(read(file(HEADER, *lines), reference=None))


@pytest.mark.parametrize("step", [1, -1])
def test_a_declined_payment_leaves_the_balance_as_it_was(file, thresholds, step):
    path = file(HEADER, *[*CURRENT[:2], "2026-03-05,declined,-9,103", *CURRENT[2:]][::step])
    assert holds(read(path, reference=None, filter="text <> 'declined'"))
    assert not holds(read(path, reference=None))


@pytest.mark.parametrize("name", ["Closing Balance", "Saldo nach Buchung", "Остаток", "残高(円)"])
def test_other_names_of_the_balance(file, name):
    assert not holds(read(file(f"date,text,amount,{name}", *CURRENT, "2026-03-09,e,1,5"), reference=None))
