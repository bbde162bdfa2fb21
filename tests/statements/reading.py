"""Short ways to look at what a statement file gives."""

from recon.connectors.base import Chunk
from recon.feeds.feed import Feed
from recon.feeds.reader import open_files


def read_chunk(path, rows=None, **options):
    files = open_files(Feed(path, **options))
    with files.translate_errors("target"):
        return Chunk.concat(list(files.chunks(None, rows)))


def table(path, *columns, **options):
    """Some columns of the rows, as text."""
    rows = read_chunk(path, **options).rows.select(columns).rows()
    spelt = [tuple(f"{it.normalize():f}" if hasattr(it, "normalize") else it and str(it) for it in row) for row in rows]
    return [row[0] for row in spelt] if len(columns) == 1 else spelt


def skipped(path, **options):
    return read_chunk(path, **options).skipped["text"].to_list()
