"""Files that go with a job, such as rates and decisions. Unlike a feed, each is read whole and as it is."""

from pathlib import Path

import polars as pl

from recon.errors import ReconError, first_line


def read_table(path: Path, what: str) -> pl.DataFrame:
    """Parquet, or CSV with every column as text."""
    if not path.is_file():
        raise ReconError(f"There is no file of {what} at {path}. Check the path.")
    try:
        if path.suffix.lower() == ".parquet":
            return pl.read_parquet(path, glob=False)
        return pl.read_csv(path, infer_schema=False, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise ReconError(f"Cannot read {what} from {path}, as Parquet or UTF-8 CSV: {first_line(error)}") from None
