"""A reconciliation that is ready to run: two readers and the layout of the tables. No row has been read."""

from collections.abc import Sequence
from dataclasses import dataclass

from recon.batch.row_arrays import EngineInput
from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError
from recon.feeds.feed import as_feed
from recon.feeds.reader import FeedRows, Reader
from recon.parallel import parallel_map
from recon.paths import Location
from recon.schema import SIDES, Side
from recon.stages import stage


@dataclass(frozen=True)
class Plan:
    readers: Sequence[Reader]  # The source's, then the target's.
    layout: OutputSchema

    @classmethod
    def of(cls, source: object, target: object, settings: Settings, temp_dir: Location | None = None) -> "Plan":
        sides = zip(SIDES, (source, target), strict=True)
        readers = [open_reader(data, side, settings, temp_dir=temp_dir) for side, data in sides]
        check_currencies(readers)
        for reader in readers:
            check_fields(reader, settings)
        dtypes = [{name: reader.dtype(name) for name in ("id", *reader.fields)} for reader in readers]
        return cls(readers, OutputSchema.of(settings, *dtypes))

    @property
    def input_paths(self) -> list[str]:
        return [path for reader in self.readers for path in reader.source.files()]


def open_reader(
    data: object, side: Side, settings: Settings, name: str | None = None, temp_dir: Location | None = None
) -> Reader:
    return Reader(as_feed(data), name or side, settings.scale, settings.extra_columns(side), temp_dir=temp_dir)


def check_fields(reader: Reader, settings: Settings) -> None:
    """Raise unless the feed has what the rules and scopes need."""
    if settings.has_default_rules and "reference" not in reader.fields:
        raise ReconError(
            f"{reader.where} has no reference, so the default rules would match nothing. Use "
            'rules="narrative" (--rules narrative), which matches on amounts, dates and descriptions.'
        )
    has_rates = any("exchange_difference" in rule.evidence for rule in settings.rules)
    if "currency" not in reader.fields and (has_rates or "currency" in settings.by):
        raise ReconError(
            f"{reader.where} has no currency, but {'a rule has rates' if has_rates else 'by names it'}. "
            "Name its column with the currency option, or give it a currency_code."
        )


def check_currencies(readers: Sequence[Reader]) -> None:
    having, lacking = ([reader for reader in readers if ("currency" in reader.fields) is has] for has in (True, False))
    if having and lacking:
        raise ReconError(
            f"{lacking[0].where} has no currency, but the {having[0].name} has. Name its column with the currency "
            "option, give it a currency_code, or turn currency off on both sides."
        )


def read(readers: Sequence[Reader], keep_input: bool = False) -> list[FeedRows]:
    with stage("read"):
        rows = [reader.source.rows for reader in readers]
        known = None if None in rows else sum(filter(None, rows))
        return parallel_map(lambda reader: reader.read(keep_input), readers, rows=known)


def books_of(readings: Sequence[FeedRows]) -> EngineInput:
    return EngineInput([reading.accepted for reading in readings], [reading.rejected for reading in readings])
