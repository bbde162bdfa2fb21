"""Dates written as text."""

import random
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from recon import ReconError
from tests.feeds.reading import by_row, column, days

FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d%m%Y",
    "%m%d%Y",
    "%d %b %Y",
    "%d-%b-%y",
    "%d%b%Y",
    "%B %d, %Y",
    "%b %d %y",
    "%Y-%b-%d",
    "%a, %d %b %Y",
    "%A %d %B %Y",
    "%Y年%m月%d日",
]
TIMES = ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", " %H:%M:%S.%f", "T%H:%M:%S%z", " %I:%M %p %z"]


@pytest.mark.parametrize("pattern", FORMATS)
def test_random_dates_read_back(pattern):
    rng, zone = random.Random(pattern), ZoneInfo("America/New_York")
    for time in ["", *rng.sample(TIMES[1:], 3)]:
        offsets = [timezone(timedelta(minutes=minutes)) for minutes in (0, 60, 330, -480)]
        moments = [datetime(2024, 1, 1, tzinfo=rng.choice(offsets)) + timedelta(rng.uniform(0, 900)) for _ in range(80)]
        written = [moment.strftime(pattern + time) for moment in moments]
        meant = [(moment.astimezone(zone) if "%z" in time else moment).date() for moment in moments]
        assert by_row(column("date", written, timezone=zone.key), "date") == meant, time


@pytest.mark.parametrize(
    "written",
    [
        "2026-3-2",
        " 2026-03-02 ",
        "2.3.2026",
        "02.03.26",
        "2. März 2026",
        "2 mars 2026",
        "2 de marzo de 2026",
        "March 2nd, 2026",
        "02MAR26",
        "46083",
        "46083.75",
        "20260302101500",
        "20260302T101500Z",
        "2026-03-03T00:30:00+01:00",
        "2026-03-01 20:00 EST",
        "2026-03-02+01:00",
        "2026-03-02 10:15:00 UTC",
        "02-Mar-2026 12:05 AM GMT",
    ],
)
def test_ways_to_write_one_day(written):
    assert by_row(column("date", [written]), "date") == [date(2026, 3, 2)]


@pytest.mark.parametrize(
    "bad",
    ["", None, "soon", "31/02/2026", "03/31/2026", "45/03/26", "2026-02-30", "March 2026", "46083", "25/03/2026 25:00"],
)
def test_a_bad_cell_is_rejected(bad):
    assert days(column("date", ["25/03/26", "26/03/26", bad])) == ["2026-03-25", "2026-03-26", None]


def test_a_day_that_does_not_exist_is_not_taken_for_a_year():
    assert days(column("date", ["31-Feb-26", "45-Jan-26", "32-Jan-26", "28-Feb-26"])) == [
        None,
        None,
        None,
        "2026-02-28",
    ]


def test_one_cell_decides_for_the_column_wherever_it_is():
    assert days(column("date", ["03/04/2026"] * 7 + ["13/04/2026"]))[0] == "2026-04-03"
    assert days(column("date", ["03/04/2026"] * 7 + ["04/13/2026"]))[0] == "2026-03-04"
    assert days(column("date", ["03/03/2026", "2026-04-05"])) == ["2026-03-03", "2026-04-05"]


def test_two_readings_stop_the_run():
    both = (
        """'03/04/2026' is 3 April 2026 with date_format = "%d/%m/%Y" and 4 March 2026 with date_format = "%m/%d/%Y"."""
    )
    with pytest.raises(ReconError, match=both):
        column("date", ["01/01/2026", "03/04/2026", "2026-04-25"])
    written = ["03/04/2026", " 03/04/2026 10:15", "03/04/2026 23:30 -0200", "2026-03-04", "03/04/26"]
    assert days(column("date", written, date_format="%m/%d/%Y")) == [
        "2026-03-04",
        "2026-03-04",
        "2026-03-05",
        None,
        None,
    ]


@pytest.mark.parametrize(
    "written",
    [
        ["13/04/2026", "04/13/2026"],
        ["13/04/2026", "14/04/2026", "04/15/2026", "03/04/2026"],
        ["03.04.2026", "05.04.2026", "04.13.2026"],
        ["26-03-14", "26-03-27"],
        ["26/03/14", "26/03/27"],
        ["260314"],
    ],
)
def test_mixtures_and_years_that_may_come_first_stop_the_run(written):
    with pytest.raises(ReconError, match="can be read in two ways"):
        column("date", written)


def test_date_format():
    assert days(column("date", ["26-03-14"], date_format="%y-%m-%d")) == ["2026-03-14"]
    assert days(column("date", [1772494200], date_format="%s")) == ["2026-03-02"]
    with pytest.raises(ReconError, match="date_format"):
        column("date", ["2026-03-02"], date_format="%Y-%m-%d %H")


def test_other_ways_to_write_a_time():
    texts = ["13.03.2026 10.15", "13.03.2026 10:15 Uhr", "13/03/2026 2:05:00 p. m.", "2026-03-13-10.15.30.000000"]
    texts += ["13-MAR-26 10.15.30.000000 AM", "Fri Mar 13 10:00:00 UTC 2026", "Mar 13, 2026, 10:15 AM", "13 Mar '26"]
    texts += ["2026-03-14 00:30:00 BST", "2026-03-13T10:00:00+01:00[Europe/Paris]", "2026년 3월 13일"]
    assert days(column("date", texts)) == ["2026-03-13"] * len(texts)


def test_a_compact_date_that_lost_its_zero():
    assert days(column("date", ["1032026", "13032026"])) == ["2026-03-01", "2026-03-13"]


def test_years_of_other_calendars_are_rejected():
    assert days(column("date", ["13/03/2569", "1404/12/22"])) == [None, None]


def test_dotted_dates_may_have_the_year_first():
    with pytest.raises(ReconError, match=r"%y\.%m\.%d"):
        column("date", ["26.03.13", "26.03.14", "26.03.15"])
