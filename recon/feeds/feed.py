"""A feed: one side's data, and what its columns mean."""

import datetime
import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from decimal import Decimal
from typing import Annotated, Any, Literal, cast

import polars as pl
from annotated_types import Interval

from recon.connectors.base import ReadOptions
from recon.errors import ReconError, first_line
from recon.options import validate_options
from recon.parsing.dates import lacks_year
from recon.parsing.words import DIRECTION_SIGNS
from recon.paths import Location, is_location
from recon.schema import KEPT, MAX_DECIMALS, PLACEHOLDERS


class _Omitted(enum.Enum):
    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "<its own name>"


OMITTED = _Omitted.OMITTED
Column = str | pl.Expr | _Omitted | None
Money = str | int | float | Decimal
_OF_A_SIDE = ("normalize", "placeholders", "replaces")  # Where a side is several feeds, they share these options.


@dataclass(frozen=True, eq=False)
class Feed:
    """One side of a reconciliation.

    A field takes a column name or an expression. Omitted, it uses the column of its own name;
    `None` turns it off.

    Args:
        data: A LazyFrame, a DataFrame, an Arrow stream (PyArrow, pandas, DuckDB), or paths and globs.
            Or a list of feeds, each with its own options, as for accounts whose files have different layouts.
        amount: Decimal, integer, float or text. Held exactly, or the row is rejected.
        credit: With `debit`, stands in for `amount` as credit minus debit.
        debit: The money out, where `credit` is the money in.
        debit_sign: 1 where debits are written positive, -1 where negative. By default, as most of a file's are.
        credit_sign: -1 where credits are written negative, as some cards and ledgers do.
        direction: A column that says whether each amount is a credit or a debit.
        credit_words: What `direction` calls a credit, where it is not a usual word such as `CR`.
        debit_words: What `direction` calls a debit.
        unmarked: What amounts without a sign, `CR` or `DR` are, where the file leaves that open. With `"balance"`,
            those that lower the balance are money out.
        decimal_mark: The mark before the decimals of text amounts. By default, each file's column shows it.
        minor_digits: 2 says that amounts are in cents.
        sign: -1 flips every amount.
        date: A date, a timestamp or text.
        date_format: Spells out text dates, as in `"%d/%m/%Y"`. By default, each file's column shows it.
        year_start: For a `date_format` without a year, the day from which its twelve months run, as in `"2026-01-01"`.
        timezone: The zone in which a zoned timestamp counts on its day.
        reference: Text or whole numbers.
        normalize: Whether the key is the reference upper-cased, without whitespace, `-` and `/`.
        placeholders: References that mean "none".
        currency: On both sides or neither.
        currency_code: A constant currency, for data without the column.
        id: A label for the row; by default its position.
        description: Free text. A list of columns is joined with spaces.
        keep: Further columns to carry into every row table; or a table of new names, and columns or expressions.
        scope: The values of `by` columns that the data lacks, as in `{"account": "Payroll"}`.
        balance: The running balance. Omitted, a column of that name counts if most of its lines bear it out.
        opening_balance: The balance before the first row: a number, or a table by currency and `by` columns.
        filter: An expression or SQL text. Only rows for which it is true take part; the others are counted.
        replaces: Which rows of a store a delivery withdraws, if it lacks them: those that its `file` had before,
            those of the `dates` that it covers, `all`, or `nothing`.
        has_header: Whether text files and sheets name their columns. If not, they are `column_0`, `column_1`...
        separator: The character between the cells of a text file. By default, its header shows it.
        encoding: The encoding of text files, as in `"cp1252"`. By default, it is detected.
        sheet: The name of the sheet to read, in a workbook where several have the columns.
        split_batches: Whether a statement's entry gives a row for each of its details, where those add up to it.
        storage_options: Polars' options for object-store URLs.
    """

    data: Any = field(repr=False)
    _: KW_ONLY
    amount: Column = OMITTED
    credit: str | pl.Expr | None = None
    debit: str | pl.Expr | None = None
    debit_sign: Literal[1, -1] | None = None
    credit_sign: Literal[1, -1] | None = None
    direction: str | pl.Expr | None = None
    credit_words: Sequence[str] = ()
    debit_words: Sequence[str] = ()
    unmarked: Literal["credit", "debit", "balance"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    minor_digits: Annotated[int, Interval(ge=0, le=MAX_DECIMALS)] = 0
    sign: Literal[1, -1] = 1
    date: Column = OMITTED
    date_format: str | None = None
    year_start: str | datetime.date | None = None
    timezone: str | None = None
    reference: Column = OMITTED
    normalize: bool = True
    placeholders: Sequence[str] = PLACEHOLDERS
    currency: Column = OMITTED
    currency_code: str | None = None
    id: Column = OMITTED
    description: Column | Sequence[str] = OMITTED
    keep: Sequence[str] | Mapping[str, str | pl.Expr] = ()
    scope: Mapping[str, str | int] | None = None
    balance: Column = OMITTED
    opening_balance: Money | Mapping[str, Money] | Sequence[Mapping[str, Any]] | pl.DataFrame | None = None
    filter: str | pl.Expr | None = None
    replaces: Literal["file", "dates", "all", "nothing"] = "file"
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    split_batches: bool = False
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.keep, str):
            object.__setattr__(self, "keep", [self.keep])
        if isinstance(self.year_start, datetime.date):
            object.__setattr__(self, "year_start", self.year_start.isoformat())
        validate_options(self)
        self._check_fields()
        self._check_direction()
        self._check_year()
        self._check_reading()
        self.row_filter()
        if self.has_parts:
            self._check_parts()

    @property
    def has_parts(self) -> bool:
        return isinstance(self.data, list | tuple) and any(isinstance(it, Feed) for it in self.data)

    @property
    def parts(self) -> Sequence["Feed"]:
        """The feeds that this one is a list of, or else itself."""
        return self.data if self.has_parts else [self]

    def column_for(self, name: str) -> Column:
        """Give the option of a field. Several columns of `description` become one expression."""
        column = getattr(self, name)
        if isinstance(column, str) or not isinstance(column, Sequence):
            return cast(Column, column)
        parts = [pl.col(each).cast(pl.String).str.strip_chars().replace("", None) for each in column]
        return pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None) if parts else None

    def row_filter(self) -> pl.Expr | None:
        """Give `filter` as an expression."""
        try:
            return pl.sql_expr(self.filter) if isinstance(self.filter, str) else self.filter
        except pl.exceptions.PolarsError as error:
            raise ReconError(f"filter {self.filter!r} is not a SQL expression: {first_line(error)}") from None

    @property
    def kept_columns(self) -> dict[str, str | pl.Expr]:
        """`keep`, under the names by which the rows hold it."""
        named = self.keep if isinstance(self.keep, Mapping) else {name: name for name in self.keep}
        if not all(isinstance(name, str) and isinstance(it, str | pl.Expr) for name, it in named.items()):
            raise ReconError(f"keep must give a column or an expression for each name, not {self.keep!r}.")
        return {KEPT + name: column for name, column in named.items()}

    @property
    def amount_fields(self) -> tuple[str, ...]:
        """The fields that make up the amount: `amount`, or whichever of `credit` and `debit` are given."""
        return tuple(name for name in ("credit", "debit") if getattr(self, name) is not None) or ("amount",)

    @property
    def direction_signs(self) -> dict[str, int]:
        """Every word that `direction` may have, in lower case, with 1 for a credit and -1 for a debit."""
        own = {word.strip().lower(): 1 for word in self.credit_words}
        return DIRECTION_SIGNS | own | {word.strip().lower(): -1 for word in self.debit_words}

    @property
    def has_debit_and_credit(self) -> bool:
        return self.credit is not None or self.debit is not None

    def _check_fields(self) -> None:
        if self.has_debit_and_credit and is_given(self.amount):
            raise ReconError("Give either amount, or credit and debit, not both.")
        if self.date is None or (self.amount is None and not self.has_debit_and_credit):
            raise ReconError("A feed needs an amount and a date; neither can be turned off.")
        if self.currency_code is not None and (is_given(self.currency) or not self.currency_code.strip()):
            raise ReconError("currency_code takes a code such as 'EUR', in place of a currency column.")

    def _check_parts(self) -> None:
        """Each feed of a list has its own options. Those that hold for a whole side are taken over from them."""
        for part in self.data:
            if not isinstance(part, Feed) or not (is_location(part.data) or isinstance(part.data, pl.DataFrame)):
                raise ReconError("Each of a side's several feeds must be a Feed of files, or of a DataFrame.")
            if part.replaces == "all":
                raise ReconError(
                    "replaces cannot be 'all' in one of several feeds: it would withdraw the others' rows."
                )
        for option in fields(self):
            if option.name in _OF_A_SIDE:
                first, *others = (getattr(part, option.name) for part in self.data)
                if any(other != first for other in others):
                    raise ReconError(f"The feeds of one side must agree in {option.name}.")
                object.__setattr__(self, option.name, first)
            elif option.name != "data" and repr(getattr(self, option.name)) != repr(option.default):
                raise ReconError(f"{option.name} belongs on each feed of the list, and not on the list.")

    def _check_direction(self) -> None:
        if self.direction is not None and self.has_debit_and_credit:
            raise ReconError("direction goes with amount, not with credit and debit.")
        if (self.credit_words or self.debit_words) and self.direction is None:
            raise ReconError("credit_words and debit_words are the values of a column; name it with direction.")
        credits, debits = ({word.strip().lower() for word in words} for words in (self.credit_words, self.debit_words))
        if credits & debits:
            raise ReconError(f"{min(credits & debits)!r} cannot be in both credit_words and debit_words.")

    def _check_year(self) -> None:
        if lacks_year(self.date_format or "") != (self.year_start is not None):
            raise ReconError("year_start and a date_format without a year go together, as in '2026-01-01' and '%d%m'.")
        try:
            datetime.date.fromisoformat(str(self.year_start or "2026-01-01"))
        except ValueError:
            raise ReconError(f"year_start must be a day such as '2026-01-01', not {self.year_start!r}.") from None

    def _check_reading(self) -> None:
        if self.timezone is not None:
            try:
                pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(self.timezone)
            except pl.exceptions.PolarsError:
                raise ReconError(f"Unknown timezone {self.timezone!r}. Use a name such as 'Europe/Paris'.") from None
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise ReconError(f"separator must be one ASCII character, such as ';', not {self.separator!r}.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise ReconError(f"Unknown encoding {self.encoding!r}. Use a name such as 'cp1252'.") from None


def make_read_options(feed: Feed, temp_dir: Location | None, scale: int = 4) -> ReadOptions:
    """Gather what the connector for files needs to know of a feed."""
    columns: dict[str, list[str]] = {}
    named, computed = set(), set()
    for name in (*feed.amount_fields, "date", "reference", "direction", "currency", "id", "description", "balance"):
        column = feed.column_for(name)
        if isinstance(column, pl.Expr):
            columns[name] = column.meta.root_names()
            computed.add(name)
        elif isinstance(column, str):
            columns[name] = [column]
            named.add(name)
        elif column is OMITTED:
            columns[name] = [name]
    return ReadOptions(
        columns=columns,
        named_fields=frozenset(named),
        computed_fields=frozenset(computed),
        has_header=feed.has_header,
        separator=feed.separator,
        encoding=feed.encoding,
        sheet=feed.sheet,
        split_batches=feed.split_batches,
        date_format=feed.date_format,
        decimal_mark=feed.decimal_mark,
        timezone=feed.timezone,
        placeholders=feed.placeholders,
        storage_options=dict(feed.storage_options) if feed.storage_options else None,
        temp_dir=temp_dir,
        scale=scale,
        minor_digits=feed.minor_digits,
        debit_words=[word for word, sign in feed.direction_signs.items() if sign < 0],
        unmarked=feed.unmarked,
        currency_code=feed.currency_code,
    )


def is_given(column: Column) -> bool:
    return column is not None and column is not OMITTED


def as_feed(side: object) -> Feed:
    return side if isinstance(side, Feed) else Feed(side)
