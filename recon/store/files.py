"""Files that are written once, and can be told from damaged ones."""

import os
import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA, INDEX = "data", "index"


@dataclass(frozen=True)
class File:
    name: str  # Within the store's folder.
    size: int
    checksum: int

    @classmethod
    def written(cls, home: Path, stem: str, suffix: str, write: Callable[[Path], object]) -> "File":
        """A new file, safely on disk."""
        name = f"{stem}-{secrets.token_hex(4)}.{suffix}"
        (path := home / name).parent.mkdir(exist_ok=True)
        write(path)
        sync(path)
        return cls(name, path.stat().st_size, checksum_of(path))

    def fault(self, home: Path, thorough: bool = False) -> str | None:
        """What is wrong with it, if anything. Only a `thorough` look opens it."""
        path = home / self.name
        if not path.exists():
            return f"{path} is missing"
        if path.stat().st_size != self.size or (thorough and checksum_of(path) != self.checksum):
            return f"{path} is damaged"
        return None


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on disk."""
    if os.name != "posix" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum_of(path: str | Path) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum
