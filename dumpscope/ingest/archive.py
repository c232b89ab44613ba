"""Zip and tar files of copied /proc/PID folders. A snapshot is such a zip. Nothing is extracted by its name."""

import io
import tarfile
import zipfile
from functools import partial
from typing import IO, Any

from dumpscope.ingest.files import DECOMPRESSION_ERRORS, MAX_UNPACKED_BYTES, InputFile
from dumpscope.ingest.snapshot import MAX_MEMBERS, Members, read_members
from dumpscope.model.dump import Dump
from dumpscope.model.errors import DumpscopeError

MAX_BYTES = MAX_UNPACKED_BYTES
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, NotImplementedError, ValueError, OverflowError, *DECOMPRESSION_ERRORS)


class _Reader(io.RawIOBase):
    """The mapped input as a file object, which zipfile needs and an mmap is not."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(offset + (0, self.position, len(self.file.data))[whence], 0)
        return self.position

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(self.position, len(self.file.data) if size < 0 else size)
        self.position += len(data)
        return data


def recognizes(head: bytes) -> bool:
    return head.startswith(b"PK\3\4") or head[257:262] == b"ustar"


def read(file: InputFile) -> Dump:
    stream: Any = _Reader(file)
    try:
        return read_members(
            _zip_members(stream) if file.head.startswith(b"PK\3\4") else _tar_members(stream), "archive"
        )
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DumpscopeError("the archive is damaged, encrypted or cut short. Copy it again.") from None


def _zip_members(stream: IO[bytes]) -> Members:
    archive = zipfile.ZipFile(stream)
    return {each.filename.replace("\\", "/"): partial(archive.open, each) for each in archive.infolist()}


def _tar_members(stream: IO[bytes]) -> Members:
    archive = tarfile.TarFile(fileobj=stream)
    files = (each for each, _ in zip(archive, range(MAX_MEMBERS + 1), strict=False) if each.isfile())
    return {each.name: partial(tarfile.ExFileObject, archive, each) for each in files}
