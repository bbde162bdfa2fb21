"""Gives the text of a file as UTF-8, wherever the file is and however it is packed or encoded."""

import gzip
import io
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import polars as pl

from recon.connectors.base import ReadOptions
from recon.errors import ReconError, first_line
from recon.paths import is_url, redact_url
from recon.scratch import ScratchFolder

MAX_HEAD_BYTES = 2**18  # The header must lie within these.

_BLOCK_BYTES = 2**18
_GZIP = b"\x1f\x8b"
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
)
# A few accented names say little about a code page, and Núñez scores about as well as Polish or Chinese. So the
# commonest code page wins unless another is clearly ahead.
_HEAD_START = {"windows-1252": 0.02}


class TextFile:
    """A local or remote file of text."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.name, self._options = path, redact_url(path), options
        self.encoding = options.encoding or "utf-8"
        self._needs_copy = is_url(path)  # Polars scans only local, unpacked UTF-8 whose lines end in \n or \r\n.

    def read_head(self) -> tuple[bytes, bool]:
        """Read the first lines as UTF-8, each ending in `\\n` or `\\r\\n`, and say whether they are the whole file."""
        with self._translate_errors():
            if is_url(self.path):
                return _join_lines(self._scan_remote_lines().head(1000).collect())[:MAX_HEAD_BYTES], False
            with self._open() as file:
                data = file.read(MAX_HEAD_BYTES + 1)
            is_whole = len(data) <= MAX_HEAD_BYTES
            self.encoding = self._options.encoding or _detect_encoding(data)
            if self.encoding != "utf-8" or not data.isascii():
                data = data.decode(self.encoding, "strict" if is_whole else "ignore").removeprefix("\ufeff").encode()
            if b"\r" in data and data.count(b"\r", 0, -1) != data.count(b"\r\n"):
                self._needs_copy = True
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            return data if is_whole else data[: data.rfind(b"\n") + 1], is_whole

    @contextmanager
    def as_utf8(self) -> Iterator[str]:
        """Give a path for Polars to scan: the file's own, or that of a scratch copy. Call `read_head` first."""
        with self._translate_errors():
            if self._options.encoding is None and not is_url(self.path):
                self.encoding = _detect_encoding(self._read_past_ascii())
            if self.encoding in ("utf-8", "utf-8-sig") and not self._needs_copy:
                yield self.path
                return
            with ScratchFolder(self._options.temp_dir) as scratch:
                with open(scratch.path / "text", "w", encoding="utf-8", newline="") as copy:
                    if is_url(self.path):
                        for lines in self._scan_remote_lines().collect_batches():
                            copy.buffer.write(_join_lines(lines))
                    else:
                        with io.TextIOWrapper(self._open(), self.encoding) as text:
                            shutil.copyfileobj(text, copy, _BLOCK_BYTES)
                yield copy.name

    def _open(self) -> BinaryIO:
        file = open(self.path, "rb")  # noqa: SIM115
        if not file.peek(2).startswith(_GZIP):
            return file
        file.close()
        self._needs_copy = True
        return cast(BinaryIO, gzip.open(self.path))

    def _read_past_ascii(self) -> bytes:
        """Read the first block that is not plain ASCII, however far down, and the next, so that no letter is cut."""
        with self._open() as file:
            while block := file.read(_BLOCK_BYTES):
                is_first = file.tell() == len(block)  # Further down, a zero byte is padding and no sign of UTF-16.
                if not (_is_plain_ascii(block) if is_first else block.isascii()):
                    return block + file.read(_BLOCK_BYTES)
        return b""

    def _scan_remote_lines(self) -> pl.LazyFrame:
        return pl.scan_lines(self.path, glob=False, storage_options=self._options.storage_options)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ReconError(f"{self.name} is not {self.encoding} text. Set encoding, as in 'cp1250'.") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ReconError(f"{self.name} is cut short or damaged ({first_line(error)}). Fetch it again.") from None


def _detect_encoding(data: bytes) -> str:
    if _is_plain_ascii(data):
        return "utf-8"
    import chardet  # Runs on Parquet or on plain ASCII should not wait for this.

    guesses = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data), include_encodings=_ENCODINGS, no_match_encoding=None
    )
    scores = {(guess["encoding"] or "utf-8").lower(): guess["confidence"] for guess in guesses}
    return max(scores, key=lambda name: scores[name] + _HEAD_START.get(name, 0))


def _is_plain_ascii(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data  # In UTF-16, every other byte of such text is 0.


def _join_lines(lines: pl.DataFrame) -> bytes:
    return lines.write_csv(include_header=False, quote_style="never").removeprefix("\ufeff").encode()
