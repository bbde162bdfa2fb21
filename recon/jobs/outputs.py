"""Where a job writes its tables and reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from recon.options import validate_options
from recon.reports.report import check_report_path, write_report
from recon.stages import stage


@dataclass(frozen=True)
class Output:
    path: str | None = None
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    report: str | Sequence[str] = ()
    compression: Literal["snappy", "zstd", "gzip", "lz4", "uncompressed"] = "snappy"

    def __post_init__(self) -> None:
        validate_options(self)
        for path in self.reports:
            check_report_path(path)

    @property
    def reports(self) -> Sequence[str]:
        return [self.report] if isinstance(self.report, str) else self.report

    def write_reports(self, what: object) -> None:
        for path in self.reports:
            with stage("report"):
                write_report(what, path)
