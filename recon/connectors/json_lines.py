"""Reads JSON Lines, one object to a line, with every value as text."""

import json
from collections.abc import Iterable, Iterator

import polars as pl

from recon.connectors.base import Chunk, FileGroup, ReadOptions
from recon.connectors.headers import find_header
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.parsing.amounts import number_text, spell_unambiguously

_MAX_LINES_FOR_KEYS = 1000
_STRING_OR_NUMBER = r'"((?:[^"\\]|\\.)*)"|(-?[0-9][0-9.eE+-]*|NaN|-?Infinity)'
# A number that is too long for a float, or that JSON's standard does not allow.
_NO_FLOAT = r":\s*-?(?:[0-9]{12,}\.[0-9]|[0-9]{19}|NaN|Infinity)"


class JsonLinesFile(FileGroup):
    has_headers = True

    def __init__(self, file: TextFile, head: bytes, is_whole: bool, options: ReadOptions) -> None:
        """The columns are the keys in the `head` of the file, and those of the feed's fields that turn up later."""
        self._file, self._options = file, options
        lines = head.splitlines()[:_MAX_LINES_FOR_KEYS]
        types = _find_keys(enumerate(lines, 1), file.name)
        if len(lines) == _MAX_LINES_FOR_KEYS or not is_whole:
            # Writers leave a key out where it is empty, or has its usual value.
            missing = [it for it in dict.fromkeys(options.columns_of(*options.columns)) if not find_header(it, types)]
            late = _find_keys(_search_for_keys(file, missing), file.name)
            types |= {key: late[key] for name in missing if (key := find_header(name, late))}
        self._numbers = {key for key, seen in types.items() if seen & {int, float, bool}}
        self._texts = {key for key, seen in types.items() if str in seen}
        super().__init__([file.path], pl.Schema(dict.fromkeys(types, pl.String)))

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


def _find_keys(lines: Iterable[tuple[int, bytes | str]], name: str) -> dict[str, set[type]]:
    """Give the keys of some numbered lines, each with the types of its values."""
    types: dict[str, set[type]] = {}
    for number, line in lines:
        try:
            items = json.loads(line).items() if line.strip() else ()
        except (ValueError, AttributeError, RecursionError):
            raise ReconError(f"{name}: line {number} is not a JSON object. Write one on each line.") from None
        for key, value in items:
            types.setdefault(key, set()).add(type(value))
    return types


def _search_for_keys(file: TextFile, keys: list[str]) -> list[tuple[int, str]]:
    """Give the first few lines, with their numbers, on which each of the keys stands in any case."""
    if not keys:
        return []
    with file.as_utf8() as path:
        lines = pl.scan_lines(path, glob=False).with_row_index(offset=1)
        tests = (pl.col("line").str.contains_any([f'"{key}"'], ascii_case_insensitive=True) for key in keys)
        found = pl.concat(lines.filter(test).head(_MAX_LINES_FOR_KEYS) for test in tests).collect()
    return [(number, line.removeprefix("\ufeff")) for number, line in found.iter_rows()]


def _drop_noise(text: pl.Series) -> pl.Series:
    """Most writers take JSON's numbers for floats, and write 0.3 as 0.30000000000000004."""
    noisy = text.str.contains(r"^-?[0-9]{1,11}\.[0-9]{5,}$").arg_true()
    return text.scatter(noisy, number_text(text.gather(noisy).cast(pl.Float64)))
