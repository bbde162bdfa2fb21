"""Gives the text of a file as UTF-8, wherever the file is and however it is packed or encoded."""

import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import polars as pl
import rs_chardet
import webencodings

from recon.connectors.base import ReadOptions
from recon.errors import ReconError, first_line
from recon.paths import is_url, redact_url
from recon.scratch import ScratchFolder

MAX_HEAD_BYTES = 2**18  # The header must lie within these.

_BLOCK_BYTES = 2**18
GZIP = b"\x1f\x8b"
_BEYOND_ASCII = bytes(range(128, 256))
# Where they stand alone, these bytes are £ and ¥, though the detector would count them as the Polish Ł and Ą.
_POUND_OR_YEN = rb"(?<![A-Za-z\x80-\xff])[\xa3\xa5](?![A-Za-z\x80-\xff])"


class TextFile:
    """A local or remote file of text."""

    def __init__(self, path: str, options: ReadOptions, name: str | None = None) -> None:
        self.path, self.name, self._options = path, name or redact_url(path), options
        self.encoding = options.encoding or "utf-8"
        self._is_settled = options.encoding is not None or is_url(path)  # Plain ASCII leaves the encoding open.
        self._needs_copy = is_url(path)  # Polars scans only local, unpacked UTF-8 whose lines end in \n or \r\n.

    def read_head(self, whole_lines: bool = True) -> tuple[bytes, bool]:
        """Read the first lines as UTF-8, each ending in `\\n` or `\\r\\n`, and say whether they are the whole file."""
        with self._translate_errors():
            if is_url(self.path):
                return _join_lines(self._scan_remote_lines().head(1000).collect())[:MAX_HEAD_BYTES], False
            with self._open() as file:
                data = file.read(MAX_HEAD_BYTES + 1)
            is_whole = len(data) <= MAX_HEAD_BYTES
            if not (self._is_settled or data.isascii()):
                self._detect_encoding()
            if self.encoding != "utf-8" or not data.isascii():
                data = data.decode(self.encoding, "strict" if is_whole else "ignore").removeprefix("\ufeff").encode()
            if b"\r" in data and data.count(b"\r", 0, -1) != data.count(b"\r\n"):
                self._needs_copy = True
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            return data if is_whole or not whole_lines else data[: data.rfind(b"\n") + 1], is_whole

    @contextmanager
    def as_utf8(self) -> Iterator[str]:
        """Give a path for Polars to scan: the file's own, or that of a scratch copy. Call `read_head` first."""
        with self._translate_errors():
            if not self._is_settled:
                self._detect_encoding()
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
        if not file.peek(2).startswith(GZIP):
            return file
        file.close()
        self._needs_copy = True
        return cast(BinaryIO, gzip.open(self.path))

    def _detect_encoding(self) -> None:
        """Have the libraries name the encoding as Firefox would: by a byte-order mark, or else by its detector."""
        data = re.sub(_POUND_OR_YEN, "€".encode("cp1252"), self._read_past_ascii())
        _, found = webencodings.decode(data, rs_chardet.detect_rs_enc_name(data))
        self.encoding, self._is_settled = found.codec_info.name, True

    def _read_past_ascii(self) -> bytes:
        """Read the first block that is not plain ASCII, however far down, and the next. No letter is cut in two."""
        with self._open() as file:
            while block := file.read(_BLOCK_BYTES):
                if not block.isascii():
                    data = block + file.read(_BLOCK_BYTES)
                    return data.rstrip(_BEYOND_ASCII) if file.read(1) else data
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


def _join_lines(lines: pl.DataFrame) -> bytes:
    return lines.write_csv(include_header=False, quote_style="never").removeprefix("\ufeff").encode()
