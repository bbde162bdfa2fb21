"""Reads JSON Lines, one object to a line, with every value as text."""

import json
from collections.abc import Iterator

import polars as pl

from recon.connectors.base import Chunk, FileGroup, ReadOptions
from recon.connectors.headers import find_header
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.parsing.amounts import number_text, spell_unambiguously

_MAX_LINES_FOR_KEYS = 1000
_SPARSE_FIELDS = ("credit", "debit", "reference", "id", "description")  # Writers leave these out where they are empty.
_STRING_OR_NUMBER = r'"((?:[^"\\]|\\.)*)"|(-?[0-9][0-9.eE+-]*|NaN|-?Infinity)'
# A number that is too long for a float, or that JSON's standard does not allow.
_NO_FLOAT = r":\s*-?(?:[0-9]{12,}\.[0-9]|[0-9]{19}|NaN|Infinity)"


class JsonLinesFile(FileGroup):
    has_headers = True

    def __init__(self, file: TextFile, head: bytes, options: ReadOptions) -> None:
        """The columns are the keys in the `head` of the file, and those that the feed names and that turn up later."""
        self._file, self._options = file, options
        types = _find_keys(head, file.name)
        self._numbers = {key for key, seen in types.items() if seen & {int, float, bool}}
        self._texts = {key for key, seen in types.items() if str in seen}
        named = options.columns_of(*(field for field in _SPARSE_FIELDS if field in options.named_fields))
        late = _search_for_keys(file, [name for name in dict.fromkeys(named) if find_header(name, types) is None])
        super().__init__([file.path], pl.Schema(dict.fromkeys([*types, *late], pl.String)))

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        line = pl.col("line").str.strip_prefix("\ufeff")
        with self._file.as_utf8() as path:
            scan = pl.scan_lines(path, glob=False).select(line).filter(line.str.contains(r"\S"))
            for lines in [scan.collect()] if rows is None else scan.collect_batches(chunk_size=rows):
                conventions = frozenset({("format", "JSON Lines")})
                yield Chunk(self._parse(lines["line"]), [self._file.name], conventions=conventions)

    def _parse(self, lines: pl.Series) -> pl.DataFrame:
        long = lines.str.contains(_NO_FLOAT).arg_true()  # Their numbers are put in quotes, to keep every digit.
        lines = lines.scatter(long, lines.gather(long).str.replace_all(_STRING_OR_NUMBER, '"${1}${2}"'))
        data = lines.to_frame().write_csv(include_header=False, quote_style="never").encode()
        values = pl.read_ndjson(data, schema=self.schema) if data else self.schema.to_frame()
        numbers = {name: _drop_noise(values[name]) for name in self._numbers}
        amounts = {find_header(name, self.schema) for name in self._options.amount_columns}
        for name in self._numbers - self._texts:
            if name in amounts:
                numbers[name] = spell_unambiguously(numbers[name], self._options.decimal_mark)
        return values.with_columns(numbers.values())


def _find_keys(head: bytes, name: str) -> dict[str, set[type]]:
    """Give the keys of the first lines, each with the types of its values."""
    types: dict[str, set[type]] = {}
    for number, line in enumerate(head.splitlines()[:_MAX_LINES_FOR_KEYS], 1):
        try:
            items = json.loads(line).items() if line.strip() else ()
        except (ValueError, AttributeError, RecursionError):
            raise ReconError(f"{name}: line {number} is not a JSON object. Write one on each line.") from None
        for key, value in items:
            types.setdefault(key, set()).add(type(value))
    return types


def _search_for_keys(file: TextFile, keys: list[str]) -> list[str]:
    """Give those of the keys that stand anywhere in the file."""
    if not keys:
        return []
    with file.as_utf8() as path:
        tests = [pl.col("line").str.contains(f'"{key}"', literal=True).any().alias(key) for key in keys]
        found = pl.scan_lines(path, glob=False).select(tests).collect()
    return [key for key in keys if found[key].item()]


def _drop_noise(text: pl.Series) -> pl.Series:
    """Most writers take JSON's numbers for floats, and write 0.3 as 0.30000000000000004."""
    noisy = text.str.contains(r"^-?[0-9]{1,11}\.[0-9]{5,}$").arg_true()
    return text.scatter(noisy, number_text(text.gather(noisy).cast(pl.Float64)))
