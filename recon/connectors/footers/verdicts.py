"""Decides which lines of a file's outline are rows, and what the others state.

A line is a total or a balance when the figures show that it is. The first row of this table that fits decides.

| The line                                                        | Example                    | Is                    |
| --------------------------------------------------------------- | -------------------------- | --------------------- |
| has an id, or an amount that moves the running balance          | `02.03.,Total,9.00,99.00`  | a row                 |
| may be a payment, and nothing but its one sum says otherwise    | `31.03.,Payout,100.00`     | rejected as undecided |
| adds up rows above it, or all rows below it                     | `Cyfanswm,,100.00`         | a total               |
| is an earlier balance plus the rows since, or the running one   | `31.03.,Lõppsaldo,94.00`   | a balance             |
| is labelled as one of those, and is not shaped like a payment   | `Total,,155.00`            | one to be checked     |
| has a label or no date, and an amount                           | `02.03.,Daily total,9.00`  | in doubt, so rejected |
| has a date, or looks like a damaged payment                     | `02.03.,Rent,`             | a row                 |
| is anything else                                                | `Printed by Ann`           | a remark              |

A payment may equal the sum of others, by chance or because it passes them on. So a line with a date and no label is
only guessed to be a total. `_weigh` gives the guess points against chance, and `_settle_last_lines` decides once the
whole file has been seen. `_find_lone_sum` does the same for a line that may be a payment without a date.
"""

import enum
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from recon.connectors.footers.claims import find_match, list_figures
from recon.connectors.footers.outline import LAST_LINES, Line, Outline, Stretch
from recon.connectors.footers.surroundings import DAY_TOTAL, Surroundings, are_akin, reads_as_payment
from recon.connectors.footers.tally import Balance, Figure, Match, Tally, says
from recon.connectors.footers.traits import AVAILABLE, BALANCE, TOTAL, LineTraits

_MIN_EVIDENCE = 5  # With one point less a line is in doubt, and with fewer still it is a payment.
_MAX_CANDIDATES = 20  # So many of a file's first figures without a label may turn out to be balances.
_HEADER = re.compile(r"(?i)H|HD|HDR|HEADER|[SRF]H")  # What files of typed records call their first ones.


class Verdict(enum.Enum):
    ROW = enum.auto()
    IN_DOUBT = enum.auto()  # It reads like a total or a balance, and does not add up.
    UNDECIDED = enum.auto()  # It reads like a payment, and adds up.
    SKIP = enum.auto()


class _Guess(NamedTuple):
    """A dated line without a label that adds up."""

    line: Line
    points: int
    is_odd: bool  # Whether its figures have full marks from `_rate_figures`.


def judge_file(outline: Outline, traits: LineTraits, day_totals: Collection[str] = ()) -> "Reading":
    """Read a file's outline. `day_totals` are the texts of lines that `find_day_totals` has found to be such."""
    file = Surroundings(outline, traits, day_totals)
    first = file.first_line
    if first is not None and file.may_be_balance(first):
        reading = _read(file, {first.position: Verdict.SKIP})
        verdicts = reading.judge_first_line(first)
        return reading if verdicts.get(first.position) == Verdict.SKIP else _read(file, verdicts)
    return _read(file, {})


def find_day_totals(outline: Outline) -> set[str]:
    """Find the texts of lines that add up their day on most of a file's days. Chance would not do that."""
    hits = defaultdict(list)
    for line in outline.entries:
        if isinstance(line, Line) and line.rows_of_day and not line.label:
            hits[line.text].append(line.rows_of_day)
    return {text for text, rows in hits.items() if len(rows) > max(outline.days / 2, 1) and sum(rows) > len(rows) + 1}


def _read(file: Surroundings, fixed: dict[int, Verdict]) -> "Reading":
    """Go through the file, and again each time that its end has shown something about the lines before."""
    reading = Reading(file, fixed)
    # A chance sum that becomes a row changes the sums below it, so those are looked for twice.
    for review in (_find_balances, _find_chance_sums, _find_chance_sums, _settle_last_lines, _find_lone_sum):
        if verdicts := review(file, reading):
            reading = Reading(file, fixed := fixed | verdicts)
    return Reading(file, fixed, reading.tally) if reading.has_totals_on_top else reading


def _find_balances(file: Surroundings, reading: "Reading") -> dict[int, Verdict]:
    """Find the lines in doubt that a later one has shown to be balances."""
    return dict.fromkeys(reading.found_balances, Verdict.SKIP)


def _find_chance_sums(file: Surroundings, reading: "Reading") -> dict[int, Verdict]:
    """Find the lines without a label that add up, but stand above a complete payment, as no total does."""
    complete = (it.position for it in reversed(reading.rows) if isinstance(it, Stretch) or not file.lacks(it))
    last_payment = next(complete, -1)
    lines = (it.line for it in reading.guesses)
    return {it.position: Verdict.ROW for it in lines if it.position < last_payment and len(file.lacks(it)) < 2}


def _settle_last_lines(file: Surroundings, reading: "Reading") -> dict[int, Verdict]:
    """Weigh together the dated lines without a label that add up. If they hold, their like that do not are in doubt."""
    if not reading.guesses:
        return {}
    # Only odd figures bear each other out, since prices and round sums often add up to one another.
    together = sum(it.points for it in reading.guesses if it.is_odd)
    lines, weight = [it.line for it in reading.guesses], max(together, *(it.points for it in reading.guesses))
    payments = [it for it in file.lines if reads_as_payment(it) and it.position not in reading.fixed]
    if weight < _MIN_EVIDENCE or not reading.has_more_than_a_sum():
        verdict = Verdict.UNDECIDED if weight >= _MIN_EVIDENCE - 1 else Verdict.ROW
        return {it.position: verdict if it in lines else Verdict.ROW for it in payments}
    first, texts = lines[0].position, {it.text for it in lines}
    near = (it for it in payments if it.position in reading.unexplained and it.position > first - LAST_LINES)
    return {
        it.position: Verdict.IN_DOUBT for it in near if file.lacks(it) and (it.text in texts or it.position > first)
    }


def _find_lone_sum(file: Surroundings, reading: "Reading") -> dict[int, Verdict]:
    """Find a line that adds up, but that may be a payment without a date, if no other figure shows that it is a total.

    A second such line does show it, and so does a total or a balance further down that leaves the line out.
    """
    lines = [it for it in reading.proofs if file.may_be_undated_payment(it)]
    if len(lines) == 1 and lines[0] is reading.proofs[-1] and reading.count_figures(lines[0]) == 1:
        return {lines[0].position: Verdict.UNDECIDED}
    return {}


class Reading:
    """One pass through a file's outline, from the top."""

    def __init__(self, file: Surroundings, fixed: Mapping[int, Verdict], whole: Tally | None = None) -> None:
        """`fixed` are verdicts already reached. `whole` is an earlier pass's tally, for totals above the rows."""
        self._file, self._traits, self.fixed, self._whole = file, file.traits, fixed, whole
        self.tally = Tally(file.whole, file.traits.knows_signs)
        self.verdicts: dict[int, Verdict] = {}
        self.figures: list[Figure] = []
        self.rows: list[Line | Stretch] = []
        self.guesses: list[_Guess] = []
        self.unexplained: set[int] = set()
        self.found_balances: set[int] = set()  # Lines in doubt that a later one has shown to be balances.
        self.has_totals_on_top = False
        self.proofs: list[Line] = []  # The lines that the arithmetic has borne out.
        self._balances: list[Balance] = []
        self._candidates: list[Balance] = []  # Figures without a label, which a later line may show to be balances.
        self._running: dict[str, int] = {}  # The running balance so far, by currency.
        for entry in file.entries:
            if isinstance(entry, Stretch):
                self._add_rows(entry, entry.last_balance)
                continue
            if fixed.get(entry.position) == Verdict.SKIP:
                self._note_balance(entry, self._file.amount(entry))
            verdict = self.verdicts[entry.position] = fixed.get(entry.position) or self._judge(entry)
            if verdict == Verdict.ROW:
                self._add_rows(entry, file.balance_of(entry))
            elif verdict != Verdict.SKIP:
                self.tally.add_row_in_doubt()
                if not entry.is_dated:
                    self._candidates.append(Balance(entry, self._file.amount(entry), dict(self.tally.sums)))
        if (
            self._candidates
            and not self._balances
            and (pair := self.tally.find_ends(self._candidates[:_MAX_CANDIDATES]))
        ):
            self._balances = list(pair)
            self.found_balances = {it.line.position for it in pair if self.verdicts[it.line.position] != Verdict.SKIP}
        self.figures += self.tally.pair_balances(self._balances)

    def judge_first_line(self, first: Line) -> dict[int, Verdict]:
        """Say what this pass, which took the first dated line for a balance, has shown of it. No verdict means a row.

        A last line that is the first plus all between is a closing balance, or else a payment that passes all those on.
        The two are balances if a word or another figure says so. If they are merely alike, both are undecided.
        """
        file, lacks = self._file, self._file.lacks(first)
        opening = next(it for it in self._balances if it.line is first)
        leads_on = file.balance_of(first) is None and self._leads_to_next_balance(first, opening.value)
        if leads_on and lacks - set(self._traits.balances):
            return {first.position: Verdict.SKIP}
        for closing in self._balances:
            moved = self.tally.net(self.tally.since(opening.above, self.tally.currency_of(first), closing.above))
            if closing.row > opening.row and abs(closing.value - opening.value) == abs(moved):
                last = closing.line
                are_alike = are_akin(first, last) or (last.is_dated and file.lacks(last) == lacks)
                has_second_sign = leads_on or all(re.search(BALANCE, it.text) for it in (first, last))
                if (are_alike and has_second_sign) or closing.rank or any(it.found == it.stated for it in self.figures):
                    return {first.position: Verdict.SKIP}
                if are_alike:
                    return dict.fromkeys((first.position, last.position), Verdict.UNDECIDED)
        if leads_on and lacks and file.outline.filled[self._traits.balances[0]] == file.outline.rows - 1:
            return {first.position: Verdict.IN_DOUBT}
        return {}

    def has_more_than_a_sum(self) -> bool:
        """Whether anything but one sum shows that the guesses are no payments.

        A payment may pass on all that came in before it, however odd the figure, and under any name. So there must be
        a second figure that adds up, a twin for the other direction, or a balance that bears the line out.
        """
        line, file = self.guesses[0].line, self._file
        is_balance = any(it.line is line for it in self._balances)
        stands_still = line.currency in self._running and file.balance_of(line) == self._running[line.currency]
        sums = {file.amount(it.line) for it in self.guesses if it.is_odd}
        has_figures = len(sums) > 1 or self.count_figures(line) > 1
        return has_figures or bool(line.text and file.twin_of(line)) or is_balance or stands_still

    def count_figures(self, line: Line) -> int:
        """Count the totals and counts other than 0 that a line states."""
        return sum(it.position == line.position and it.stated != 0 and it.found is not None for it in self.figures)

    def _add_rows(self, entry: Line | Stretch, balance: int | None) -> None:
        self.tally.add(entry.currency, entry.sums)
        self.rows.append(entry)
        if balance is not None:
            self._running[entry.currency] = self._running[""] = balance

    def _judge(self, line: Line) -> Verdict:
        if line.is_damaged or self._moves_balance(line) or self._has_lost_its_amount(line):
            return Verdict.ROW
        if reads_as_payment(line):
            return self._judge_unlabelled_payment(line)
        is_trailer = self._file.is_trailer(line)
        if not (self.tally.rows or line.is_priced) and _HEADER.fullmatch(line.cells[0]):
            return Verdict.SKIP
        if line.is_numbered and not is_trailer and (line.is_priced or not line.is_firm_label):
            return Verdict.ROW
        is_balance = says(line, BALANCE)
        if (not is_balance and self._prove_total(line)) or (not says(line, TOTAL) and self._prove_balance(line)):
            self.proofs.append(line)
            return Verdict.SKIP
        if (line.label or is_trailer) and self._take_at_its_word(line, is_balance):
            return Verdict.SKIP
        return self._judge_unexplained(line)

    def _judge_unlabelled_payment(self, line: Line) -> Verdict:
        """Such a line is a row, unless it is among the file's last and the figures show otherwise."""
        if self._file.is_last(line) and self._file.amount(line) and not self._has_own_balance(line):
            rows = self._prove_balance(line) or self._prove_total(line)
            if rows:
                has_twin = any(are_akin(line, it.line) for it in self._balances[:1]) or self._file.twin_of(line)
                points = self._weigh(line, rows, bonus=2 * bool(has_twin))
                self.guesses.append(_Guess(line, points, is_odd=self._rate_figures(line) == 2))
                self.proofs.append(line)
                return Verdict.SKIP
            if (twin := self._file.twin_of(line)) and any(twin is it.line for it in self.guesses):
                return Verdict.IN_DOUBT
        self.unexplained.add(line.position)
        return Verdict.ROW

    def _judge_unexplained(self, line: Line) -> Verdict:
        is_outside, amounts = self._file.is_outside(line), [line.cells[n] for n in self._file.amount_cells(line)]
        if line.is_priced and self._file.own_figures(line):
            if line.is_dated:  # It has a label, as a payment to Total or to New Balance does too.
                stands_out = is_outside or (line.is_firm_label and line.is_whole_label) or self._file.lacks(line)
                if is_outside and self.tally.rows > 1 and line.is_whole_label and says(line, TOTAL):
                    self._note_totals(line, self.tally, None)
                return Verdict.IN_DOUBT if stands_out else Verdict.ROW
            is_blank = not any(line.cells[n] for n in self._traits.dates)
            is_payment = is_blank and "date" in self._traits.options.computed_fields
            is_payment |= not line.label and not (is_outside and self._file.lacks(line))
            return Verdict.ROW if is_payment else Verdict.IN_DOUBT
        is_stamp = is_outside and sum(map(bool, line.cells)) == 1 and " " in "".join(line.cells)
        if (line.is_dated and not is_stamp) or (not is_outside and any(re.search(r"\w", it) for it in amounts)):
            return Verdict.ROW
        self._candidates += [Balance(line, it, dict(self.tally.sums)) for it in self._file.money(line).values()]
        return Verdict.SKIP

    # Arithmetic.

    def _moves_balance(self, line: Line) -> bool:
        if (own := self._file.balance_of(line)) is None or not (amount := abs(self._file.amount(line))):
            return False
        above = self._running.get(line.currency)
        below = self._file.balance_of(self._file.next_payment[line.position])
        moves_down = below is not None and abs(own - below) == amount and (own != above or not line.label)
        return moves_down or (above is not None and abs(own - above) == amount)

    def _has_lost_its_amount(self, line: Line) -> bool:
        """Whether a dated line without a label has words for an amount, or a balance unlike those on either side."""
        file = self._file
        if not line.is_dated or line.label or file.own_figures(line) or (own := file.balance_of(line)) is None:
            return False
        if any(re.search(r"\w", line.cells[n]) for n in file.amount_cells(line)):
            return True
        has_all_balances = file.outline.filled[self._traits.balances[0]] == file.outline.rows
        beside = (self._running.get(line.currency), file.balance_of(file.next_payment[line.position]))
        return has_all_balances and None not in beside and own not in beside

    def _has_own_balance(self, line: Line) -> bool:
        """Whether a complete line has a balance that repeats neither its amount nor one at an end of the rows."""
        first = self._file.balance_of(self.rows[0] if self.rows else None)
        repeated = (None, first, self._running.get(line.currency), self._file.amount(line))
        return self._file.balance_of(line) not in repeated and not self._file.lacks(line)

    def _leads_to_next_balance(self, line: Line, value: int) -> bool:
        """Whether the next row's running balance is this value, before or after that row."""
        row = self._file.next_payment[line.position]
        balance = self._file.balance_of(row)
        if row is None or balance is None:
            return False
        return abs(balance - value) in (
            0,
            abs(row.first_amount if isinstance(row, Stretch) else self._file.amount(row)),
        )

    def _prove_total(self, line: Line) -> int:
        """If the line adds up rows, note its figures and return how many rows those are. Otherwise return 0."""
        tally, own = self._tally_for(line), self._file.own_figures(line)
        found = {
            n: find_match(self._file, tally, line, n, value)
            for n, value in (own or self._file.money(line)).items()
            if value
        }
        matches = [match for match in found.values() if match is not None]
        if not matches or (len(matches) < len(found) and own):
            return 0
        rows = min(match.rows for match in matches)
        if not self._is_beyond_chance(line, rows + 2 * (len(matches) - 1)):
            return 0
        self._note_totals(line, tally, matches[0])
        return sum(match.rows for match in matches)

    def _is_beyond_chance(self, line: Line, rows: int) -> bool:
        """Whether a line that adds up so many rows is a total. One that reads as a payment is weighed later."""
        is_outside = self._file.is_outside(line)
        if line.label:
            return rows > 1 or is_outside or line.is_firm_label or not line.is_dated
        if line.is_dated:  # The turnover of one direction may be that of a single row.
            return rows > 1 or is_outside or self._file.find_opposite(line) is not None
        day = "".join(line.cells[n] for n in self._traits.dates if line.position >= 0)
        if not (line.text or re.search(r"\w", day)):  # It has nothing but figures.
            return rows > 1 or is_outside
        points = 1 + is_outside + (not line.text and bool(re.search(r"[^\W\d]", day)))
        points += 2 * bool(re.match(rf"(?:{TOTAL})\b", line.text or day.lower()))
        return self._weigh(line, rows, bonus=points) >= _MIN_EVIDENCE

    def _weigh(self, line: Line, rows: int, bonus: int) -> int:
        """Give points against chance: one for each row added up and each cell lacked, and up to two for odd figures.

        | The last line            | Below               | Rows | Lacks | Figures | Points | Is        |
        | ------------------------ | ------------------- | ---- | ----- | ------- | ------ | --------- |
        | `31.03.,Ann,Rent,60.00`  | 10.00, 20.00, 30.00 | 3    | 0     | 0       | 3      | a payment |
        | `31.03.,,Cyfanswm,60.00` | 10.00, 20.00, 30.00 | 3    | 1     | 0       | 4      | undecided |
        | `31.03.,,Cyfanswm,61.75` | 10.00, 20.00, 31.75 | 3    | 1     | 2       | 6      | no chance |

        A line that only repeats a row near it gets no points for rows or figures, since payments often do.
        """
        amount, lacks = self._file.amount_or_largest(line), min(len(self._file.lacks(line)), 2)
        near = [self._file.amount(it) for it in self.rows[-LAST_LINES:] if isinstance(it, Line)]
        if rows < 2 or amount in near:
            return lacks + bonus
        return rows + lacks + bonus + self._rate_figures(line)

    def _rate_figures(self, line: Line) -> int:
        """Give 0 to 2 by how many times the amount holds the largest unit that it shares with the rows above.

        Below 9.99 and 19.98, the amount 29.97 is a mere 3 units. Below 10.00 and 31.75, 41.75 is 167, which gets 2.
        """
        amount, rows = self._file.amount_or_largest(line), self.rows[-LAST_LINES:]
        above = [value for it in rows for value in (it.sums.credits, it.sums.debits)]
        above += [it.first_amount for it in rows if isinstance(it, Stretch)]
        units = abs(amount) // (math.gcd(amount, *above) or 1)
        return (units >= 20) + (units >= 100)

    def _prove_balance(self, line: Line) -> int:
        """If the line's figure follows from an earlier balance, note it and return how many rows lie between."""
        running = self._running.get(line.currency)
        is_payment = reads_as_payment(line)
        values = [self._file.amount(line)] if self._file.own_figures(line) else list(self._file.money(line).values())
        for value in values:
            for earlier in (*reversed(self._balances[-3:]), *self._balances[:1], *self._candidates[:_MAX_CANDIDATES]):
                # After a balance of nothing, a payment that passes on all that came in would pass for the next.
                if (earlier.value or not is_payment) and (rows := self.tally.carries_to(earlier, line, value)):
                    if not any(it is earlier for it in self._balances[:1] + self._balances[-3:]):
                        if self.verdicts.get(earlier.line.position) == Verdict.IN_DOUBT:
                            self.found_balances.add(earlier.line.position)
                        self._candidates.clear()
                        self._balances.append(earlier)
                        self._balances.sort(key=lambda it: it.row)
                    self._note_balance(line, value)
                    return rows + 1
            is_running = value == running and self._file.balance_of(line) in (None, running)
            if is_running or (not is_payment and self._leads_to_next_balance(line, value)):
                self._note_balance(line, value)
                return 3
        return 0

    # Lines that the arithmetic does not bear out.

    def _take_at_its_word(self, line: Line, is_balance: bool) -> bool:
        """Note the figures of a labelled line, so that they are checked, unless it may as well be a payment."""
        lacks = len(self._file.lacks(line))
        if line.is_priced and line.is_dated:
            has_twin = is_balance and self._file.has_balances
            is_sure = line.is_firm_label and (lacks or (line.is_whole_label and (has_twin or not is_balance)))
            is_placed = self._file.is_outside(line) or line.label == DAY_TOTAL or self._file.is_beside_balance(line)
            if not (is_placed and (is_sure or lacks > 1)):
                return False
        elif line.is_priced and line.label and not (line.is_whole_label or lacks):
            return False
        money = self._file.money(line)
        if is_balance:
            own = self._file.amount(line) if self._file.own_figures(line) else self._file.balance_of(line)
            if (own is not None or len(money) == 1) and not says(line, AVAILABLE):
                self._note_balance(line, next(iter(money.values())) if own is None else own)
        elif line.is_whole_label or line.is_priced or not line.label:
            self._note_totals(line, self._tally_for(line), None)
        return True

    def _note_totals(self, line: Line, tally: Tally, proof: Match | None) -> None:
        self.figures += list_figures(self._file, tally, line, proof)
        if tally is self.tally:
            tally.start_section(None if proof is None else proof.section)

    def _note_balance(self, line: Line, value: int) -> None:
        self._balances.append(Balance(line, value, dict(self.tally.sums)))
        self.tally.note_balance(line)
        if self._traits.balances and line.label and not self.tally.rows:
            self._running[line.currency] = self._running[""] = value

    def _tally_for(self, line: Line) -> Tally:
        """A total above all the rows is of the whole file, which only a second pass can know."""
        if self.tally.rows or not self._file.payments_after[line.position] or reads_as_payment(line):
            return self.tally
        self.has_totals_on_top = self._whole is None
        return self._whole or self.tally
