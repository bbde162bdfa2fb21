"""The bytes of a text file, wherever it is and however it is packed, as UTF-8."""

import gzip
import io
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import numpy as np
import polars as pl

from recon.connectors.base import polars_options
from recon.errors import ReconError, first_line
from recon.feeds.feed import Feed
from recon.paths import Location, is_url, redact_url
from recon.scratch import ScratchFolder

HEAD_BYTES = 1 << 18  # The header must lie within these. A file that is no longer is read together with others.

_GZIP = b"\x1f\x8b"
_SAMPLE_BYTES = 1 << 14
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5"),
)


class TextFile:
    def __init__(self, path: str, feed: Feed, temp_dir: Location | None) -> None:
        self.path, self.name, self._feed, self._temp_dir = path, redact_url(path), feed, temp_dir
        self.encoding = feed.encoding or "utf-8"
        self._needs_copy = False

    def head(self) -> tuple[bytes, bool]:
        """The first lines, with `\\n` or `\\r\\n` after each, and whether they are the whole file."""
        with self._explained():
            if is_url(self.path):
                return _joined(self._remote_lines().head(1000).collect())[:HEAD_BYTES], False
            with self._open() as file:
                data = file.read(HEAD_BYTES + 1)
            is_whole = len(data) <= HEAD_BYTES
            self.encoding = self._feed.encoding or _encoding_of(data)
            if self.encoding != "utf-8" or not data.isascii():
                data = data.decode(self.encoding, "strict" if is_whole else "ignore").removeprefix("\ufeff").encode()
            if b"\r" in data and data.count(b"\r", 0, -1) != data.count(b"\r\n"):
                self._needs_copy = True
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            return data if is_whole else data[: data.rfind(b"\n") + 1], is_whole

    @contextmanager
    def as_utf8(self) -> Iterator[str]:
        """The path of the whole text, for Polars to scan: the file itself, or a scratch copy. Call `head` first."""
        with self._explained():
            if self._feed.encoding is None and not is_url(self.path):
                self.encoding = _encoding_of(self._telling_bytes())
            if self.encoding in ("utf-8", "utf-8-sig") and not self._needs_copy and not is_url(self.path):
                yield self.path
                return
            with ScratchFolder(self._temp_dir) as scratch:
                with open(scratch.path / "text", "w", encoding="utf-8", newline="") as copy:
                    if is_url(self.path):
                        for lines in self._remote_lines().collect_batches():
                            copy.buffer.write(_joined(lines))
                    else:
                        with io.TextIOWrapper(self._open(), self.encoding) as text:
                            shutil.copyfileobj(text, copy, 1 << 20)
                yield copy.name

    def _open(self) -> BinaryIO:
        file = open(self.path, "rb")  # noqa: SIM115
        if not file.peek(2).startswith(_GZIP):
            return file
        file.close()
        self._needs_copy = True
        return cast(BinaryIO, gzip.open(self.path))

    def _telling_bytes(self) -> bytes:
        """The first block that is not plain ASCII, however far into the file; with the next, so that no word is cut."""
        with self._open() as file:
            while block := file.read(HEAD_BYTES):
                if not block.isascii() or (file.tell() == len(block) and b"\0" in block):
                    return block + file.read(_SAMPLE_BYTES)
        return b""

    def _remote_lines(self) -> pl.LazyFrame:
        return pl.scan_lines(self.path, glob=False, storage_options=polars_options(self._feed))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ReconError(f"{self.name} is not {self.encoding} text. Set encoding, as in 'cp1252'.") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ReconError(f"{self.name} is cut short or damaged ({first_line(error)}). Fetch it again.") from None


def _encoding_of(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    import chardet

    # The detector reads only so much, so it starts near the first byte that tells encodings apart.
    start = max(int((np.frombuffer(data, np.uint8) > 127).argmax()) - 256, 0) & ~3
    found = chardet.detect(data[start : start + _SAMPLE_BYTES], include_encodings=_ENCODINGS)["encoding"]
    return (found or "utf-8").lower()


def _joined(lines: pl.DataFrame) -> bytes:
    return lines.write_csv(include_header=False, quote_style="never").removeprefix("\ufeff").encode()
