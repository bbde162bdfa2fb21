"""The course that an account's running balance takes through a file, and two innocent reasons for its breaks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ACCOUNTS = 10_000  # In one file. With more, only the file as a whole is followed.

NO_DAY = np.iinfo(np.int32).min
Numbers = NDArray[np.int64]


class Break(NamedTuple):
    line: int  # 0 where the rows are not lines of a file.
    stated: int
    found: int
    balance_before: int
    day: int
    day_before: int


class Course(NamedTuple):
    """What the running balance of one account in one file has shown. Balances are as the file writes them."""

    account: tuple[Any, ...]  # Its value in each of the columns that tell accounts apart, where it has only one.
    links: int
    holding: int
    moving: int  # The links whose balance moves by as much as their rows, which is not nothing, in any direction.
    breaks: Sequence[Break]
    sign: int
    opening: int
    closing: int
    first_day: int
    last_day: int
    is_unnamed: bool = False  # It is one of several accounts that no column tells apart.


def mend_order(course: Course) -> Course | None:
    """Mend a course whose lines are only out of order within their days, or else return None.

    The breaks cut it into unbroken pieces. It is whole if each piece starts at the balance at which another ends, and
    not on an earlier day.
    """
    if len(course.breaks) < course.links - course.holding:
        return None
    starts = [(course.opening, course.first_day)]
    starts += [(it.stated - (it.found - it.balance_before), it.day) for it in course.breaks]
    ends = [*((it.balance_before, it.day_before) for it in course.breaks), (course.closing, course.last_day)]
    days = sorted((start[1], end[1]) for start, end in zip(starts, ends, strict=True))
    starts[0], ends[-1] = (course.opening, min(starts[0][1], ends[0][1])), (course.closing, starts[-1][1])
    by_start = defaultdict(list)
    for start, end in sorted(zip(starts, ends, strict=True), key=lambda piece: -piece[0][1]):
        by_start[start[0]].append((start[1], end))
    ending = {balance for balance, _ in ends}
    opening = next((balance for balance, day in starts if day == days[0][0] and balance not in ending), course.opening)
    balance, day = opening, NO_DAY
    for _ in starts:
        if not by_start[balance] or by_start[balance][-1][0] < day:
            return None
        _, (balance, day) = by_start[balance].pop()
    return course._replace(holding=course.links, moving=course.links, breaks=[], opening=opening, closing=balance)


def split_accounts(course: Course, balance: Numbers, day: NDArray[np.int32]) -> list[Course]:
    """Cut a broken course into accounts that stand one below the other, given each line's balance and day.

    A missing line never turns the calendar back. So an account starts where the days do go back, if the balance breaks
    at every such place. Two exports of one account are not cut: they either share a line, or share no day.
    """
    if len(course.breaks) < course.links - course.holding or day.min() == NO_DAY:
        return [course]
    cuts = [n for n, it in enumerate(course.breaks) if it.day < it.day_before]
    restarts = [course.breaks[n].stated for n in cuts]
    for step in (1, -1) if 0 < len(cuts) < MAX_ACCOUNTS else ():
        starts = np.flatnonzero(np.diff(day[::step]) < 0) + 1
        if balance[::step][starts].tolist() == restarts:
            break
    else:
        return [course]
    balances, days = np.split(balance[::step], starts), np.split(day[::step], starts)
    seen: set[tuple[int, int]] = set()
    first_day, accounts = days[0][0], []
    for own, own_days, above, below in zip(balances, days, [-1, *cuts], [*cuts, len(course.breaks)], strict=True):
        lines = {line for line in zip(own.tolist(), own_days.tolist(), strict=True) if line[0]}
        if own_days[-1] < first_day or not seen.isdisjoint(lines):
            return [course]
        seen |= lines
        first_day, breaks, start = min(first_day, own_days[0]), course.breaks[above + 1 : below], course.breaks[above]
        links, holding = len(own) - 1, len(own) - 1 - len(breaks)
        opening = course.opening if above < 0 else start.stated - (start.found - start.balance_before)
        closing = course.closing if below == len(course.breaks) else int(own[-1])
        moving = min(holding, int(np.count_nonzero(np.diff(own))))
        ends = (opening, closing, int(own_days[0]), int(own_days[-1]))
        accounts.append(Course(course.account, links, holding, moving, breaks, course.sign, *ends, is_unnamed=True))
    return accounts
