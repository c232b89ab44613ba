"""Arrays with a row for each block or reference of a heap.

A long one lives in a temporary file that has no name. The system keeps that in RAM while there is room, and can write
it out when there is not, so a heap of any size needs little memory of our own.
"""

import mmap
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from dumpscope.support.ranges import Array
from dumpscope.support.text import MIB

IN_A_FILE_FROM = 32 * MIB
DISK_RESERVE = 1024 * MIB

_mapped: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def column(length: int, dtype: DTypeLike) -> Array:
    """Zeros. Pages that are never written take no room."""
    size = int(length) * np.dtype(dtype).itemsize
    if size >= IN_A_FILE_FROM:
        with suppress(OSError):
            # A write to a mapped file on a full disk ends the process, so all that is mapped must have room.
            if shutil.disk_usage(tempfile.gettempdir()).free > size + sum(map(len, list(_mapped))) + DISK_RESERVE:
                return np.frombuffer(_mapped_file(size), dtype)
    return np.zeros(length, dtype)


def _mapped_file(size: int) -> mmap.mmap:
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        mapping = mmap.mmap(file.fileno(), size)
    if sys.platform == "linux":
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    _mapped.add(mapping)
    return mapping


def has_files() -> bool:
    return bool(_mapped)


def column_of(parts: Iterable[Array], length: int, dtype: DTypeLike) -> Array:
    """The parts end to end, and zeros after them."""
    whole, end = column(length, dtype), 0
    for part in parts:
        whole[end : (end := end + len(part))] = part
    return whole


class Growing:
    """A column whose length is not known beforehand."""

    def __init__(self, expected: int, dtype: DTypeLike, zeros: int = 0) -> None:
        """It begins with so many zeros."""
        self._room, self._count = column(max(expected, zeros), dtype), zeros

    @property
    def values(self) -> Array:
        return self._room[: self._count]

    def add(self, part: Array) -> None:
        end = self._count + len(part)
        if end > len(self._room):
            self._room = column_of([self.values], 2 * end, self._room.dtype)
        self._room[self._count : end], self._count = part, end
