"""What a run may use: memory, a place for temporary files, and other machines."""

import os
import re
from concurrent.futures import Executor
from dataclasses import dataclass, field
from decimal import Decimal

from recon.errors import ReconError
from recon.feeds.sources.paths import is_url
from recon.options import check_types

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Resources:
    memory_limit: str | int | None = None
    executor: Executor | None = None
    scheduler: str | None = field(default=None, repr=False)
    temp_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_types(self)
        if self.limit_bytes is not None and self.limit_bytes <= 0:
            raise ReconError(f"memory_limit must be above zero, not {self.memory_limit!r}.")
        if self.executor is not None and self.scheduler is not None:
            raise ReconError("Give either an executor or a scheduler, not both.")
        if self.temp_dir is not None and is_url(self.temp_dir):
            raise ReconError("temp_dir must be a folder, not a URL. On a cluster, use one that every worker mounts.")

    @property
    def limit_bytes(self) -> int | None:
        if not isinstance(self.memory_limit, str):
            return self.memory_limit
        if not (size := _SIZE.fullmatch(self.memory_limit)):
            raise ReconError(f"memory_limit must be a size such as '4GB' or '512MiB', not {self.memory_limit!r}.")
        number, prefix, is_binary = size.groups()
        return int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))

    @property
    def has_workers(self) -> bool:
        return self.executor is not None or self.scheduler is not None
