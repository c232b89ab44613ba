"""Keeps compiled loops in the user's cache folder, each after its checksum. A damaged one counts as missing."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from dumpscope.support.atomic import atomic_file

CHECKSUM_SIZE = 32


@cache
def exists() -> bool:
    return os.path.isdir(_folder())


def read(name: str) -> bytes | None:
    with suppress(OSError), (_folder() / name).open("rb") as file:
        # It will be run. Where the home folder is /tmp, as in some containers, anybody could have put it there.
        if sys.platform == "win32" or os.fstat(file.fileno()).st_uid == os.geteuid():
            checksum, code = file.read(CHECKSUM_SIZE), file.read()
            return code if checksum == _checksum(name, code) else None
    return None


def write(name: str, code: bytes) -> None:
    with suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(_folder() / name, 0o600, sync=False) as file:
            file.write(_checksum(name, code) + code)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("dumpscope", appauthor=False) / "loops"
