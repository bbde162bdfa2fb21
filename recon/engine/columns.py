"""The user's own columns in the tables: those of `by` and `compare`, which both sides have, and those of `keep`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from recon.errors import ReconError
from recon.matching.formulas import Formula
from recon.options import build_options, validate_options
from recon.schema import TAGS, Side

# The columns of rows and tables, which the user's would stand beside. Scratch columns start with `recon_`.
_RESERVED = frozenset(
    """side id row reference key amount credit debit date description match_id rule difference score overcharge
    exchange_difference type case_type case_id counterpart_id days_apart note column value reason outcome rows
    reasons number_weight name_weight date_weight amount_weight
    """.split()  # noqa: SIM905
)

ColumnOption = str | Mapping[str, str | pl.Expr]


@dataclass(frozen=True, eq=False)
class SharedColumn:
    """What each side calls a column that both have.

    Args:
        source: The source's column, or an expression.
        target: The target's column, or an expression.
        name: What it is called in the tables. By default, what the source calls it.
    """

    source: str | pl.Expr
    target: str | pl.Expr
    name: str | None = None

    def __post_init__(self) -> None:
        validate_options(self)

    @classmethod
    def of(cls, given: object, option: str) -> "SharedColumn":
        if isinstance(given, Mapping):
            return build_options(cls, dict(given), option)
        if not isinstance(given, str):
            raise ReconError(f"{option} must be a list of names, or of tables with source and target, not {given!r}.")
        return cls(given, given)

    @property
    def label(self) -> str:
        if self.name is not None:
            return self.name
        return self.source if isinstance(self.source, str) else next(iter(self.source.meta.root_names()), "constant")

    def column(self, side: Side) -> str | pl.Expr:
        return self.source if side == "source" else self.target

    def formula(self, side: Side) -> Formula:
        column = self.column(side)
        return Formula(pl.col(column) if isinstance(column, str) else column, "compare")


def parse_shared_columns(given: object, option: str) -> list[SharedColumn]:
    """Read `by` or `compare`: nothing, one column, or a list of them."""
    columns = given if isinstance(given, list | tuple) else () if given is None else [given]
    return [SharedColumn.of(column, option) for column in columns]


def check_scope_name(name: str) -> None:
    _check_name(name, "by", 'Rename it, as in { name = "scope", source = "...", target = "..." }.')


def check_kept_name(name: str) -> None:
    if name != "description" and not name.startswith(tuple(TAGS)):
        _check_name(name, "keep", f'Give it another name, as in {{ "own_{name}" = "{name}" }}.', "currency", "age_days")


def _check_name(name: str, option: str, advice: str, *also_reserved: str) -> None:
    if name in _RESERVED or name in also_reserved or name.startswith("recon_"):
        raise ReconError(f"{option} cannot use a column named {name!r}: recon's tables have one. {advice}")
    if name in ("", "*") or (name[0], name[-1]) == ("^", "$"):
        raise ReconError(f"{option} cannot use a column named {name!r}: Polars reads that as a pattern. {advice}")


def check_same_kind(name: str, dtypes: Collection[pl.DataType]) -> None:
    """Refuse durations or times of day beside any other type, and timestamps of different zones."""
    kinds = {dtype.base_type() for dtype in dtypes}
    zones = {dtype.time_zone for dtype in dtypes if isinstance(dtype, pl.Datetime)}
    if len(zones) > 1 or (len(kinds) > 1 and kinds & {pl.Duration, pl.Time}):
        held = " on one side and ".join(sorted(map(str, kinds if len(kinds) > 1 else dtypes)))
        raise ReconError(f"The column {name!r} holds {held} on the other. Give both one type.")


def find_comparable_dtype(name: str, dtypes: list[pl.DataType]) -> pl.DataType:
    """Return a dtype in which the values of all sides can be compared, or raise if there is none."""
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null]
    if len(set(dtypes)) == 1:
        return dtypes[0]
    check_same_kind(name, dtypes)
    if dtypes and (all(dtype.is_numeric() for dtype in dtypes) or all(dtype.is_temporal() for dtype in dtypes)):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in dtypes], how="vertical_relaxed")["x"].dtype
    return pl.String()
