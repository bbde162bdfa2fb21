"""Reads amounts that are text, cell by cell, before the decimal mark of their column is known.

A cell is a number with affixes around it: a sign, brackets, a currency, CR or DR. The general step reads every cell.
The quick step takes the commonest cells off its hands, and must read them to the very same result.
"""

import enum
import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from recon import tuning
from recon.parallel import parallel_map
from recon.parsing.amounts import set_null, to_units, why_no_units
from recon.parsing.words import CURRENCY_CODE, CURRENCY_SIGN, UNCALCULATED, WHY_UNCALCULATED


class Mark(enum.IntEnum):
    """The decimal mark that a cell needs in order to make sense."""

    NONE = 0  # Such as 1234, which is the same under both.
    POINT = 1
    COMMA = 2
    EITHER = 3  # Such as 1,234, which makes sense under both, but not the same sense.


MARKS = {".": Mark.POINT, ",": Mark.COMMA}
_OTHER_MARK = {".": ",", ",": "."}

_GROUP_SEPARATORS = " '’`\u00a0\u202f\u2009"  # Between thousands, besides the point and the comma.
_NUMBER = rf"[.,]?[0-9](?:[0-9.,{_GROUP_SEPARATORS}]*[0-9])?(?:[eE][+-]?[0-9]{{1,3}})?"
# The dots of Fr., kr. and Rs. are no decimal points, and full-width and Arabic digits are digits.
_RESPELLINGS = {"r.": "r ", "Rs.": "Rs ", "Rp.": "Rp ", "руб.": "руб ", "S/.": "S/ "}
_RESPELLINGS |= {chr(ord(zero) + digit): str(digit) for zero in "\uff10\u0660\u06f0" for digit in range(10)}
_RESPELLINGS |= {"．": ".", "，": ",", "\u066b": ".", "\u066c": ","}
_DOT_OF_ARABIC_SIGN = r"(\p{Arabic})\.([0-9])"
_ACCOUNTING_ZERO = r"^\s*(?:([$€£])\s*-|-\s*([€£]))\s*$"

# In affixes, # stands for the number.
_MAX_AFFIX_BYTES = 32
_INVISIBLE = r"[\u061c\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]"  # Such as the marks of writing direction.
_SIGNS = dict.fromkeys(("#", "+#", "#+", "#.", "#,", "#.-", "#,-", "#.--", "#,--"), 1)  # "12,-" is twelve.
_SIGNS |= dict.fromkeys(("-#", "#-", "(#)", "(-#)", "-#.", "-#,", "-#.-", "-#,-", "-#.--", "-#,--"), -1)
_SYMBOL = rf"(?<![A-Za-z])(?:(?i:{CURRENCY_CODE})|{CURRENCY_SIGN})(?![A-Za-z])"
_DIRECTION = r"(?i:^(?:CR|DR)\b\.?|\b(?:CR|DR|DB|credit|debit)\.?$|\((?:CR|DR)\)$)|\b[CDSH]$|^[CD](?= )"


class _Affixes(NamedTuple):
    """What the text around a number says. All three are None if it is not the text of an amount."""

    sign: int | None = None
    direction: int | None = None
    symbol: str | None = None


def parse_amounts(text: pl.Series, decimals: int) -> pl.DataFrame:
    """Read each cell in units of 10^-decimals, under the decimal mark that it needs. At two decimals:

    | Cell       | `units` | `mark` | `comma_units` | `direction` | `symbol` |
    | ---------- | ------- | ------ | ------------- | ----------- | -------- |
    | `1.234,50` | 123450  | COMMA  |               |             |          |
    | `1,230`    | 123000  | EITHER | 123           |             |          |
    | `($12)`    | -1200   | NONE   |               |             | `$`      |
    | `4.50 DR`  | -450    | POINT  |               | -1          |          |
    | `about 12` | null    |        |               |             |          |

    `comma_units` is the other reading of a cell that fits either mark. The last three columns are left out if no cell
    needs them.
    """
    mark, size = _guess_mark(text), tuning.AMOUNT_SLICE_ROWS

    def parse(start: int) -> pl.DataFrame:
        return _parse_quickly_or(
            lambda rest: _parse_with_affixes(rest, mark, decimals), text.slice(start, size), mark, decimals
        )

    return pl.concat(parallel_map(parse, range(0, len(text) or 1, size)), how="diagonal")


def why_no_amount(values: pl.Series, decimals: int, scale: int) -> pl.Series:
    """Give the reason for each amount that could not be read, whether it is typed or text."""
    if values.dtype.is_numeric():
        return why_no_units(values, decimals, scale)
    text = values.cast(pl.String)
    numbers, affixes = _split_affixes(text)
    plain = _respell_under_each_mark(numbers).select(pl.coalesce("point", "comma")).to_series()
    own_fault = why_no_units(set_null(plain, affixes["sign"].is_null()).fill_null(text), decimals, scale)
    other_mark = pl.lit("amount does not fit the decimal mark of its column")
    reason = pl.when(pl.col("units").is_null()).then(own_fault).otherwise(other_mark)
    reasons = parse_amounts(text, decimals).select(reason).to_series()
    return reasons.set((text == UNCALCULATED).fill_null(False), WHY_UNCALCULATED)


def _guess_mark(text: pl.Series) -> str:
    """Choose the mark that the quick step looks for. A wrong guess costs time, and changes no result."""
    head = text.head(64)
    commas, points = (head.str.contains(rf"[{mark}][0-9]{{1,2}}\D*$").sum() for mark in ",.")
    return "," if commas > points else "."


def _parse_quickly_or(
    parse_rest: Callable[[pl.Series], pl.DataFrame], text: pl.Series, mark: str, decimals: int
) -> pl.DataFrame:
    """Give the quick step the cells that it can read, and `parse_rest` the others. The rows keep their order."""
    plain = _parse_plain(text, mark, decimals)
    if plain["mark"].null_count() == text.null_count():
        return plain
    left = (plain["mark"].is_null() & text.is_not_null()).arg_true()
    if len(left) == len(text):
        return parse_rest(text)
    both = pl.concat([plain, parse_rest(text.gather(left))], how="diagonal")
    position = pl.int_range(both.height, dtype=pl.UInt32, eager=True)
    return both[position[: len(text)].scatter(left, position[len(text) :])]


def _parse_plain(text: pl.Series, mark: str, decimals: int) -> pl.DataFrame:
    """The quick step: read cells such as `-1234`, `1234.5`, `1,234.50` and `1234.5000`. Others get a null `mark`.

    It leaves three decimals alone, since they may be a thousand. It goes through floats, which Polars parses fastest.
    They carry 15 digits exactly: here, 11 before the mark and 4 after it.
    """
    other = _OTHER_MARK[mark]
    is_grouped = text.head(64).str.contains(other, literal=True).any()
    is_plain = has_mark = _ends_in_cents(text, mark)
    if is_grouped or not has_mark.all():  # Otherwise the cast is check enough, which saves a sixth of reading a CSV.
        fraction = f"[{mark}](?:[0-9]{{1,2}}|[0-9]{{4}}0*)"
        thousands = f"|[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+{fraction}" if is_grouped else ""
        is_plain = text.str.contains(f"^-?(?:[0-9]+(?:{fraction})?{thousands})$")
    if not is_plain.any():
        return pl.DataFrame(schema={"units": pl.Int64, "mark": pl.UInt8}).clear(len(text))
    if not has_mark.all():
        has_mark = text.cast(pl.Binary).bin.contains(mark.encode())
    if is_grouped:
        text = text.str.replace_all(other, "", literal=True)
    number = (text if mark == "." else text.str.replace(mark, ".", literal=True)).cast(pl.Float64, strict=False)
    units = to_units((number * 1e4).round().cast(pl.Int64, strict=False), decimals - 4)
    is_left = ~(is_plain & (number.abs() < 1e11)).fill_null(False)
    return pl.DataFrame({"units": units, "mark": set_null(has_mark.cast(pl.UInt8) * int(MARKS[mark]), is_left)})


def _ends_in_cents(text: pl.Series, mark: str) -> pl.Series:
    """Whether the third byte from the end is the mark, and no exponent follows it, as in `1.e5`. Null passes."""
    data = text.cast(pl.Binary).bin
    is_so = (data.get(-3, null_on_oob=True) == ord(mark)) & (data.get(-2, null_on_oob=True) <= ord("9"))
    return is_so.fill_null(False) | text.is_null()


def _parse_with_affixes(text: pl.Series, mark: str, decimals: int) -> pl.DataFrame:
    """The general step: take the affixes off, read the number, and give it their sign."""
    numbers, affixes = _split_affixes(text)
    numbers = set_null(numbers, affixes["sign"].is_null())
    parsed = _parse_quickly_or(lambda rest: _parse_any_number(rest, decimals), numbers, mark, decimals)
    signed = [parsed[name] * affixes["sign"] for name in ("units", "comma_units") if name in parsed.columns]
    in_use = [affixes[name] for name in ("direction", "symbol") if affixes[name].null_count() < len(text)]
    return parsed.with_columns(signed).hstack(in_use)


def _parse_any_number(numbers: pl.Series, decimals: int) -> pl.DataFrame:
    """Read numbers without affixes, however their digits are grouped."""
    point, comma = _respell_under_each_mark(numbers)
    fits_both = point.is_not_null() & comma.is_not_null()
    # EITHER is the sum of POINT and COMMA.
    mark = point.is_not_null().cast(pl.UInt8) * int(Mark.POINT) + comma.is_not_null().cast(pl.UInt8) * int(Mark.COMMA)
    mark = mark.set(fits_both & (point == comma), int(Mark.NONE))
    columns = {"units": to_units(point.fill_null(comma), decimals), "mark": mark}
    if (mark == Mark.EITHER).any():
        columns["comma_units"] = to_units(set_null(comma, mark != Mark.EITHER), decimals)
    return pl.DataFrame(columns)


def _respell_under_each_mark(numbers: pl.Series) -> pl.DataFrame:
    """Write each number plainly, once as if the decimal mark were a point and once as if it were a comma.

    | Number         | `point`      | `comma`  |
    | -------------- | ------------ | -------- |
    | `1,234`        | `1234`       | `1.234`  |
    | `1 234,5`      | null         | `1234.5` |
    | `12,34,567.80` | `1234567.80` | null     |
    | `1,23,4`       | null         | null     |
    """

    def respell(mark: str) -> pl.Expr:
        other = _OTHER_MARK[mark]
        # Indian grouping puts two digits between the higher separators.
        groups = "|".join(
            f"(?:{gap}[0-9]{{3}})+|(?:{gap}[0-9]{{2}})+{gap}[0-9]{{3}}"
            for gap in (f"[{other}]", f"[{_GROUP_SEPARATORS}]")
        )
        fraction = f"(?:[{mark}][0-9]+)?"
        pattern = f"^(?:[0-9]*{fraction}(?:[eE][+-]?[0-9]+)?|[1-9][0-9]{{0,2}}(?:{groups}){fraction})$"
        fitting = pl.when(pl.col("number").str.contains(pattern)).then("number")
        return fitting.str.replace_all(f"[{other}{_GROUP_SEPARATORS}]", "").str.replace(mark, ".", literal=True)

    return numbers.to_frame("number").select(point=respell("."), comma=respell(","))


def _split_affixes(text: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
    """Split cells into their numbers and their `_Affixes`. A column has few distinct affixes, and each is read once."""
    text = text.str.replace_many(_RESPELLINGS).str.replace(_ACCOUNTING_ZERO, "${1}0${2}")
    text = text.str.replace(_DOT_OF_ARABIC_SIGN, "${1} ${2}")
    affixes = set_null(text.str.replace(_NUMBER, "#"), text.str.contains("#", literal=True))
    distinct = affixes.filter(affixes.str.len_bytes() <= _MAX_AFFIX_BYTES).unique()
    schema = {"sign": pl.Int64, "direction": pl.Int8, "symbol": pl.String}
    meanings = pl.DataFrame([tuple(_read_affixes(each)) for each in distinct], schema, orient="row")
    index = affixes.cast(pl.Enum(distinct), strict=False).to_physical()
    return text.str.extract(_NUMBER, 0), meanings.select(pl.all().gather(index))


def _read_affixes(affixes: str) -> _Affixes:
    """Take out a CR or DR, then a currency. What remains must be a known way to write a sign.

    | Affixes  | `sign` | `direction` | `symbol` |
    | -------- | ------ | ----------- | -------- |
    | `($#)`   | -1     |             | `$`      |
    | `chf #-` | -1     |             | `CHF`    |
    | `# H`    | 1      | 1           |          |
    | `-# DR`  | -1     | -1          |          |
    | `-# CR`  | None   |             |          |
    """
    rest = re.sub("[−–—－]", "-", re.sub(_INVISIBLE, "", affixes)).strip().removeprefix("'")
    direction = symbol = None
    if found := re.search(_DIRECTION, rest):
        direction = 1 if found[0].upper().lstrip("(")[0] in "CH" else -1
        rest = rest[: found.start()] + rest[found.end() :]
    if found := re.search(_SYMBOL, rest):
        symbol = found[0].upper()
        rest = rest[: found.start()] + rest[found.end() :]
    sign = _SIGNS.get(re.sub(r"\s", "", rest))
    if sign is None or (direction == 1 and sign == -1):
        return _Affixes()
    return _Affixes(direction or sign, direction, symbol)
