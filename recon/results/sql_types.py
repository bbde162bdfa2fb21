"""The PostgreSQL type of each Polars column, and its values as the driver's COPY takes them."""

from collections.abc import Mapping

import polars as pl
import pyarrow as pa

_WHOLE_NUMBER = pl.Decimal(38, 0)
# Each dtype that is sent as another. All that is neither here nor in `_SQL_TYPES` is sent as text.
_WIDENED: Mapping[object, pl.DataType] = {
    **dict.fromkeys((pl.Int8, pl.UInt8), pl.Int16()),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    **dict.fromkeys((pl.UInt64, pl.Int128, pl.UInt128), _WHOLE_NUMBER),
    pl.Float16: pl.Float32(),
    pl.Duration: pl.Duration("us"),
}
_SQL_TYPES: Mapping[object, str] = {
    pl.Boolean: "boolean",
    pl.Int16: "smallint",
    pl.Int32: "integer",
    pl.Int64: "bigint",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Time: "time without time zone",
    pl.Duration: "interval",
    pl.Binary: "bytea",
}


def name_sql_type(dtype: pl.DataType) -> str:
    """Return the type as PostgreSQL's `format_type` spells it."""
    dtype = _WIDENED.get(dtype.base_type(), dtype)
    if isinstance(dtype, pl.Decimal):
        return f"numeric(38,{dtype.scale})"
    if isinstance(dtype, pl.Datetime):
        return f"timestamp {'with' if dtype.time_zone else 'without'} time zone"
    return "json" if dtype.is_nested() else _SQL_TYPES.get(dtype.base_type(), "text")


def convert_rows(rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pa.Table:
    """Return the columns of `schema`, each in the Arrow type that fits its SQL type."""
    converted = pl.DataFrame([_convert(rows[name], dtype) for name, dtype in schema.items()])
    table = converted.to_arrow(compat_level=pl.CompatLevel.oldest())
    fields = [field.with_type(pa.time64("us")) if pa.types.is_time(field.type) else field for field in table.schema]
    return table.cast(pa.schema(fields), safe=False)


def _convert(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype.is_nested():
        objects = values.to_frame("v").select(
            pl.when(pl.col("v").is_not_null()).then(pl.struct("v").struct.json_encode())
        )
        return objects.to_series().str.strip_prefix('{"v":').str.strip_suffix("}").alias(values.name)
    if isinstance(dtype, pl.Datetime):
        return values.dt.cast_time_unit("us")
    if name_sql_type(dtype) == "text":  # PostgreSQL's text cannot hold the character NUL.
        return values.cast(pl.String).str.replace_all("\0", "\N{REPLACEMENT CHARACTER}", literal=True)
    return values.cast(_WIDENED.get(dtype.base_type(), dtype))
