"""Keeps compiled loops in the user's cache folder, each after its checksum. A damaged one counts as missing."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache

from dumpscope.support.atomic import atomic_file
from dumpscope.support.resources import cache_folder

FOLDER = "loops"
CHECKSUM_SIZE = 32


@cache
def exists() -> bool:
    with suppress(OSError):
        return cache_folder(FOLDER).is_dir()
    return False


def read(name: str) -> bytes | None:
    with suppress(OSError), (cache_folder(FOLDER) / name).open("rb") as file:
        # It will be run. Where the home folder is /tmp, as in some containers, anybody could have put it there.
        if sys.platform == "win32" or os.fstat(file.fileno()).st_uid == os.geteuid():
            checksum, code = file.read(CHECKSUM_SIZE), file.read()
            return code if checksum == _checksum(name, code) else None
    return None


def write(name: str, code: bytes) -> None:
    with suppress(OSError):
        cache_folder(FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(cache_folder(FOLDER) / name, 0o600, sync=False) as file:
            file.write(_checksum(name, code) + code)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
