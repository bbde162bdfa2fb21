"""Zip archives. A member is unpacked only while it is being read, and is known as `bank.zip/march.csv`."""

import os
import posixpath
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from recon.errors import ReconError, first_line
from recon.paths import Location, may_hold_rows
from recon.scratch import ScratchFolder

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 50 * 10**9
MAX_EXPANSION = 200  # Exports unpack to between 5 and 50 times their size.
MIN_LIMITED_BYTES = 100 * 10**6  # An archive may always unpack to this much.

_DOCUMENTS = (b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"II*\x00", b"MM\x00*")  # PDF, PNG, JPEG and TIFF.
_WORKBOOK_PARTS = {"[content_types].xml", "xl/workbook.xml", "xl/workbook.bin", "mimetype"}
_ENDING = re.compile(r"(?:\.[A-Za-z0-9]{1,8}){1,2}\Z")
_DIRECTORY_ENTRY = b"PK\x01\x02"
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError, OverflowError)


@dataclass(frozen=True)
class Members:
    """Some files of an archive. Iterating gives each one's name, and the path of a copy that lasts until the next."""

    archive: str
    indexes: Sequence[int]  # Two members may have one name, so they go by their places in the archive's directory.
    temp_dir: Location | None
    unread: Sequence[tuple[str, str]] = ()  # Its other files, such as a statement's printed copy, and why not.

    def __iter__(self) -> Iterator[tuple[str, str]]:
        with ScratchFolder(self.temp_dir) as scratch, _open(self.archive) as archive:
            members = _check_limits(archive)
            for index in self.indexes:
                member = members[index]
                name, ending = f"{self.archive}/{member.filename}", _ENDING.search(member.filename)
                # The copy keeps only the member's ending, so that no name can lead out of the folder.
                path = scratch.path / f"member{ending[0] if ending else ''}"
                _check_readable(member, name)
                with archive.open(member) as packed, open(path, "wb") as copy:
                    shutil.copyfileobj(packed, copy)
                if is_archive(str(path)):
                    raise ReconError(f"{name} is an archive within an archive. Unpack the outer one.")
                yield name, str(path)
                path.unlink()


def is_archive(path: str) -> bool:
    """Say whether a file is a zip of other files. A workbook is a zip too, but is known by its parts."""
    with open(path, "rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not _WORKBOOK_PARTS.intersection(name.lower() for name in archive.namelist())
    except (*_DAMAGE, OSError, ValueError):
        return path.lower().endswith(".zip")


def list_members(path: str, temp_dir: Location | None) -> Members:
    """Return an archive's files in the order of their names, without the hidden ones that systems leave behind."""
    with _open(path) as archive:
        names = {index: member.filename for index, member in enumerate(_check_limits(archive))}
        _check_directory(archive)
        indexes = [index for index in sorted(names, key=names.__getitem__) if _is_data(names[index])]
        unread = {index: f"{path}/{names[index]}" for index in indexes if _is_document(archive, index)}
    if not indexes:
        raise ReconError(f"{path} is an archive with no file in it. Check the export that made it.")
    if len(unread) == len(indexes):
        raise ReconError(f"{path} has only PDFs or pictures, such as {names[indexes[0]]}. Export the rows as CSV.")
    hidden = sorted(name for name in names.values() if not _is_data(name) and _may_be_export(name))
    listed = [(name, "it is a PDF or a picture") for name in unread.values()]
    listed += [(f"{path}/{name}", "its name starts with _ or a dot") for name in hidden]
    return Members(path, [index for index in indexes if index not in unread], temp_dir, listed)


def measure_unpacked(path: str) -> int:
    with _open(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _is_document(archive: zipfile.ZipFile, index: int) -> bool:
    member = archive.infolist()[index]
    _check_readable(member, f"{archive.filename}/{member.filename}")
    with archive.open(member) as file:
        return file.read(4).startswith(_DOCUMENTS)


def _is_data(name: str) -> bool:
    *folders, file = name.replace("\\", "/").split("/")
    is_hidden = file.startswith((".", "_", "~$")) or file.lower() in ("thumbs.db", "desktop.ini")
    return bool(file) and not is_hidden and "__MACOSX" not in folders


def _may_be_export(name: str) -> bool:
    return posixpath.basename(name).startswith((".", "_")) and may_hold_rows(name)


@contextmanager
def _open(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (*_DAMAGE, ValueError) as error:
        raise ReconError(f"{path} is cut short or damaged ({first_line(error)}). Fetch it again.") from None


def _check_limits(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the members. The sizes that they declare can be trusted, because no more than that is ever unpacked."""
    members, path = archive.infolist(), str(archive.filename)
    if len(members) > MAX_MEMBERS:
        raise ReconError(f"{path} holds {len(members):,} files, and the limit is {MAX_MEMBERS:,}. Unpack it first.")
    if excess := describe_expansion(archive, os.path.getsize(path), MIN_LIMITED_BYTES, MAX_UNPACKED_BYTES):
        raise ReconError(f"{path} {excess}. If you trust it, unpack it first.")
    return members


def describe_expansion(archive: zipfile.ZipFile, packed: int, always_allowed: int, most_allowed: int) -> str | None:
    """Say by how much a zip of `packed` bytes would unpack past its limit, if it would."""
    size = sum(member.file_size for member in archive.infolist())
    limit = min(most_allowed, max(MAX_EXPANSION * packed, always_allowed))
    return (
        f"would unpack to {size:,} bytes, and the limit for a file of its size is {limit:,}" if size > limit else None
    )


def _check_directory(archive: zipfile.ZipFile) -> None:
    """No checksum covers the directory, and damage there could make a member vanish or pass for a hidden file."""
    members = archive.infolist()
    for member in members:
        if _DIRECTORY_ENTRY in member.comment + member.extra:
            raise zipfile.BadZipFile("one entry of its directory runs into the next")
        if not _is_data(member.filename) and not member.flag_bits & _ENCRYPTED:
            archive.open(member).close()  # This compares its name with the one beside its data.


def _check_readable(member: zipfile.ZipInfo, name: str) -> None:
    if member.flag_bits & _ENCRYPTED:
        raise ReconError(f"{name} has a password. Unpack the archive first.")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # The others unpack without bound.
        raise ReconError(f"{name} is packed by another method than Deflate. Unpack the archive first.")
