"""JSON Lines: one object to a line, with its values as text."""

import json
from collections.abc import Iterator

import polars as pl

from recon.connectors.base import Chunk, FileGroup
from recon.connectors.headers import find_header
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.parsing.amounts import never_ambiguous, number_text

_STRING_OR_NUMBER = r'"((?:[^"\\]|\\.)*)"|(-?[0-9][0-9.eE+-]*|NaN|-?Infinity)'
_NO_FLOAT = r":\s*-?(?:[0-9]{12,}\.[0-9]|[0-9]{19}|NaN|Infinity)"  # Too long for one, or outside JSON's standard.


class JsonLines(FileGroup):
    has_headers = True

    def __init__(self, file: TextFile, head: bytes, feed: Feed) -> None:
        """The columns are the keys in the `head` of the file."""
        self._file, self._feed = file, feed
        keys: dict[str, None] = {}
        self._numbers: set[str] = set()
        self._texts: set[str] = set()
        for number, line in enumerate(head.splitlines()[:1000], 1):
            try:
                record = json.loads(line) if line.strip() else {}
                keys |= dict.fromkeys(record.keys())
            except (ValueError, AttributeError, RecursionError):
                raise ReconError(f"{file.name}: line {number} is not a JSON object. Write one on each line.") from None
            self._numbers.update(key for key, value in record.items() if isinstance(value, int | float))
            self._texts.update(key for key, value in record.items() if isinstance(value, str))
        # A key that is left out where it is empty may first turn up far down the file.
        named = [getattr(feed, field) for field in ("credit", "debit", "reference", "id", "description")]
        late = [name for name in named if isinstance(name, str) and find_header(name, keys) is None]
        if late:
            with file.as_utf8() as path:
                has = [pl.col("line").str.contains(f'"{name}"', literal=True).any().alias(name) for name in set(late)]
                found = pl.scan_lines(path, glob=False).select(has).collect()
            keys |= dict.fromkeys(name for name in late if found[name].item())
        super().__init__([file.path], pl.Schema(dict.fromkeys(keys, pl.String)))

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        amounts = {find_header(name, self.schema) or name for name in self._feed.columns_of(*self._feed.amount_fields)}
        line = pl.col("line").str.strip_prefix("\ufeff")
        with self._file.as_utf8() as path:
            scan = pl.scan_lines(path, glob=False).select(line).filter(line.str.contains(r"\S"))
            for lines in [scan.collect()] if rows is None else scan.collect_batches(chunk_size=rows):
                text = lines["line"]
                long = text.str.contains(_NO_FLOAT).arg_true()  # In quotes, they keep every digit.
                text = text.scatter(long, text.gather(long).str.replace_all(_STRING_OR_NUMBER, '"${1}${2}"'))
                data = text.to_frame().write_csv(include_header=False, quote_style="never").encode()
                values = pl.read_ndjson(data, schema=self.schema) if data else self.schema.to_frame()
                plain = {name: _without_noise(values[name]) for name in self._numbers}
                for name in (plain.keys() & amounts) - self._texts:
                    plain[name] = never_ambiguous(plain[name], self._feed.decimal_mark)
                yield Chunk(
                    values.with_columns(plain.values()),
                    [self._file.name],
                    conventions=frozenset({("format", "JSON Lines")}),
                )


def _without_noise(text: pl.Series) -> pl.Series:
    """JSON's numbers are floats to most writers, noise and all."""
    noisy = text.str.contains(r"^-?[0-9]{1,11}\.[0-9]{5,}$").arg_true()
    return text.scatter(noisy, number_text(text.gather(noisy).cast(pl.Float64)))
