"""Sets a line beside the rest of its file: where it stands, which cells it lacks, and which of its figures count."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Collection

from recon.connectors.footers.outline import LAST_LINES, Line, Outline, Stretch, Sums
from recon.connectors.footers.tally import Tally, says
from recon.connectors.footers.traits import BALANCE, TOTAL, LineTraits

DAY_TOTAL = "total of the day"  # The label of the lines that arithmetic has shown to be that.

_TRAILER = re.compile(r"(?i)T|TR|TRL|TRLR|FT|[SRF]F|EOF|9+")  # What files of typed records call their last ones.


class Surroundings:
    """What is known of a file before any line is judged."""

    def __init__(self, outline: Outline, traits: LineTraits, day_totals: Collection[str]) -> None:
        self.outline, self.traits = outline, traits
        self.entries = _drop_common_words([_label_day_total(it, day_totals) for it in outline.entries])
        self.lines = [it for it in self.entries if isinstance(it, Line)]
        self.usual_cells = [n for n, count in outline.filled.items() if count and 2 * count >= outline.rows]
        self.labels = Counter(line.label for line in self.lines)
        self._balance_lines = {it.position for it in self.lines if it.is_firm_label and says(it, BALANCE)}
        self._total_lines = {it.position for it in self.lines if says(it, TOTAL)}
        self.has_balances = len(self._balance_lines) > 1
        payments = [it for it in self.entries if isinstance(it, Stretch) or reads_as_payment(it)]
        nothing = Sums.of_nothing(traits)
        self.whole = functools.reduce(Sums.plus, (it.sums for it in payments), nothing)
        self._net = Tally(self.whole, traits.knows_signs).net
        self.first_line = payments[0] if len(payments) > 1 and isinstance(payments[0], Line) else None
        self.payments_after: dict[int, int] = {}  # By a line's position: how many payments stand below it.
        self.next_payment: dict[int, Line | Stretch | None] = {}
        count, following = 0, None
        for entry in reversed(self.entries):
            self.payments_after[entry.position], self.next_payment[entry.position] = count, following
            if isinstance(entry, Stretch) or reads_as_payment(entry):
                count, following = count + entry.sums.rows, entry

    def lacks(self, line: Line) -> set[int]:
        """Return the cells that most payments fill, and the line does not."""
        return set(self.usual_cells) if line.position < 0 else {n for n in self.usual_cells if not line.cells[n]}

    def is_last(self, line: Line) -> bool:
        return self.payments_after[line.position] < LAST_LINES

    def is_beside_balance(self, line: Line) -> bool:
        """Whether the line above or below is labelled as a balance, as where one account ends and the next starts."""
        return not self._balance_lines.isdisjoint((line.position - 1, line.position + 1))

    def is_beside_total(self, line: Line) -> bool:
        """Whether the line above or below is labelled as a total, as where each direction has its own."""
        return not self._total_lines.isdisjoint((line.position - 1, line.position + 1))

    def find_opposite(self, line: Line) -> Line | None:
        """Find the next line up or down that is the same but for its direction, as two lines of turnover are."""
        for other in self.lines[-2 * LAST_LINES :]:
            is_alike = abs(other.position - line.position) == 1 and other.text == line.text
            if is_alike and self.lacks(other) == self.lacks(line) and bool(other.sums.debits) != bool(line.sums.debits):
                return other
        return None

    def twin_of(self, line: Line) -> Line | None:
        """Find a line's opposite, if the two lack a cell that payments have."""
        return self.find_opposite(line) if self.lacks(line) else None

    def may_be_balance(self, first: Line) -> bool:
        return bool(self.lacks(first)) or any(are_akin(first, it) for it in self.lines[-LAST_LINES:])

    def may_be_undated_payment(self, line: Line) -> bool:
        """Whether a line without a date has words and an amount as payments do, and no word of a total among them."""
        traits = self.traits
        if line.label or not (line.is_priced and line.text) or any(line.cells[n] for n in traits.dates):
            return False
        never_blank = traits.descriptions + traits.currencies + traits.directions
        return self.lacks(line).isdisjoint(never_blank) and not re.search(
            rf"{TOTAL}|{BALANCE}|\bnet(?:to)?\b", line.text
        )

    def balance_of(self, entry: Line | Stretch | None) -> int | None:
        """Return the running balance on a line, or on the first row of a stretch."""
        if isinstance(entry, Line) and entry.position >= 0 and self.traits.balances:
            return entry.figures.get(self.traits.balances[0])
        return entry.first_balance if isinstance(entry, Stretch) else None

    def is_outside(self, line: Line) -> bool:
        """Whether a line stands above all the payments, or below them."""
        return self.payments_after[line.position] in (0, self.whole.rows - reads_as_payment(line))

    def is_trailer(self, line: Line) -> bool:
        is_last = self.whole.rows > 0 and not self.payments_after[line.position]
        may_be_id = 0 in self.traits.identifiers and (line.is_dated or line.cells[0].isdigit() or len(line.figures) < 2)
        return is_last and not may_be_id and bool(_TRAILER.fullmatch(line.cells[0]))

    def amount_cells(self, line: Line) -> list[int]:
        return self.traits.amounts if line.position >= 0 else []

    def own_figures(self, line: Line) -> dict[int, int]:
        """Return the figures in the line's amount cells."""
        return {n: line.figures[n] for n in self.amount_cells(line) if n in line.figures}

    def amount(self, line: Line) -> int:
        has_sides = self.traits.knows_signs and (self.traits.directions or self.traits.credits or self.traits.debits)
        return self._net(line.sums) if has_sides else int(line.sums.credits + line.sums.debits)

    def amount_or_largest(self, line: Line) -> int:
        """Return the line's amount or, if it has none, the largest of its other figures."""
        return self.amount(line) or max(line.figures.values(), default=0)

    def money(self, line: Line) -> dict[int, int]:
        """Return the line's figures, wherever they stand, but for its date and its running balance."""
        if line.position < 0 or not (line.is_dated or line.is_priced):
            return line.figures
        left_out = (self.traits.dates if line.is_dated else []) + (self.traits.balances if line.is_priced else [])
        return {n: value for n, value in line.figures.items() if n not in left_out}

    def is_free_cell(self, line: Line, cell: int) -> bool:
        """Whether a figure in this cell cannot be the total of the column above it."""
        traits = self.traits
        return line.position < 0 or cell in traits.dates + traits.identifiers + traits.descriptions + traits.currencies


def reads_as_payment(line: Line) -> bool:
    return line.is_dated and line.is_priced and not line.label


def are_akin(one: Line, other: Line) -> bool:
    """Whether two texts differ but start or end alike, as those of an opening and a closing balance do."""
    ours, theirs = one.text.encode(), other.text.encode()
    return ours != theirs and len(ours) > 4 and (ours[:4] == theirs[:4] or ours[-4:] == theirs[-4:])


def _drop_common_words(entries: list[Line | Stretch]) -> list[Line | Stretch]:
    """Leave out the words that all payments have, such as the account's name. They tell no line from another."""
    payments = [it for it in entries if isinstance(it, Stretch) or reads_as_payment(it)]
    common = set(payments[0].text.split()) if len(payments) > 1 else set()
    for it in payments:
        if not (common := common.intersection(it.text.split())):
            return entries
    return [
        dataclasses.replace(it, text=" ".join(word for word in it.text.split() if word not in common))
        if isinstance(it, Line) and reads_as_payment(it)
        else it
        for it in entries
    ]


def _label_day_total(entry: Line | Stretch, texts: Collection[str]) -> Line | Stretch:
    if isinstance(entry, Line) and entry.text in texts and reads_as_payment(entry):
        return dataclasses.replace(entry, label=DAY_TOTAL, is_whole_label=True, is_firm_label=True)
    return entry
