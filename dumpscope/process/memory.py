"""A process's memory as the dump stores it. Nothing is copied, and every read is checked."""

from __future__ import annotations

import bisect
import mmap
import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dumpscope.support.compiled import ALWAYS, hot_loop, is_compiling, tight_loop
from dumpscope.support.parallel import in_parallel
from dumpscope.support.ranges import LOW_63_BITS, Array, Ranges
from dumpscope.support.searching import last_at_most
from dumpscope.support.text import MIB

Buffer = mmap.mmap | bytes
ByteOrder = Literal["<", ">"]
PAGE = 4096
ALL_64_BITS = (1 << 64) - 1
WINDOW = 16 * MIB
MANY_ADDRESSES = 1000
_READ_BY_LOOP = (np.int64, np.uint32)  # each type is compiled apart, and the others are rare
HIGHEST_END = LOW_63_BITS - MIB  # so that rounding an address up never overflows


class WordSpace(NamedTuple):
    """All captured memory in the form that hot loops take: `words[word_index(space, address, 1)]`."""

    words: Array  # int64, or uint32 in a 32-bit process
    start: Array
    end: Array
    first_word: Array
    shift: int  # log2 of the word size


@hot_loop
def word_index(space: WordSpace, address: int, count: int) -> int:
    """Where `count` words at an aligned address are in `space.words`, or -1 if they are not all captured."""
    row = last_at_most(space.start, 0, len(space.start), address)
    if not len(space.start) or not space.start[row] <= address < space.end[row]:
        return -1
    if count < 0 or count > (space.end[row] - address) >> space.shift:
        return -1
    return space.first_word[row] + ((address - space.start[row]) >> space.shift)


@tight_loop
def _read_each(at_every_byte: Array, size: int, pieces: tuple[Array, ...], addresses: Array, found: Array) -> None:
    """The value of `size` bytes at each address, or zero."""
    starts, ends, offsets = pieces
    first = last = shift = 0  # the addresses that the latest piece has, and how they become offsets
    for place in range(len(addresses)):
        address = addresses[place]
        if not first <= address < last:
            row = last_at_most(starts, 0, len(starts), address)
            first, last, shift = starts[row], ends[row] - size + 1, offsets[row] - starts[row]
        found[place] = at_every_byte[address + shift] if first <= address < last else 0


class AddressSpace:
    """Reads give None for anything that the dump does not hold.

    `captured` is what the dump holds, in pieces that are contiguous in the file. `stored` leaves out the file's
    holes, which read as zeros: scan that, so that a sparse core costs what it stores.
    """

    def __init__(
        self,
        buffer: Buffer = b"",
        start: ArrayLike = (),
        size: ArrayLike = (),
        offset: ArrayLike = (),
        *,
        word_size: int = 8,
        byte_order: ByteOrder = "<",
        file_extents: Ranges | None = None,
    ) -> None:
        self.buffer = buffer
        self.data = np.frombuffer(buffer, np.uint8)
        self.word_size = word_size
        self.byte_order = byte_order
        self.word_dtype = np.dtype(byte_order + ("i8" if word_size == 8 else "u4"))
        self.captured, self.offset = _pieces(start, size, offset, len(buffer))
        self.stored = self.captured if file_extents is None else self._addresses_of(file_extents)
        self._starts, self._ends = self.captured.start.tolist(), self.captured.end.tolist()
        self._offsets = self.offset.tolist()

    def __bool__(self) -> bool:
        return bool(self._starts)

    def with_word_size(self, word_size: int) -> AddressSpace:
        start, end = self.captured.start, self.captured.end
        other = AddressSpace(
            self.buffer, start, end - start, self.offset, word_size=word_size, byte_order=self.byte_order
        )
        other.stored = self.stored
        return other

    def _locate(self, address: int) -> tuple[int, int]:
        """The file offset of an address, and how many bytes follow it there."""
        address = int(address) & ALL_64_BITS
        row = bisect.bisect_right(self._starts, address) - 1
        if row < 0 or address >= self._ends[row]:
            return 0, 0
        return self._offsets[row] + address - self._starts[row], self._ends[row] - address

    def read_some(self, address: int, limit: int) -> bytes:
        """Up to `limit` bytes, as far as they are captured."""
        parts = []
        address, limit = int(address), int(limit)
        while limit > 0:
            offset, available = self._locate(address)
            if not available:
                break
            parts.append(self.buffer[offset : offset + min(limit, available)])
            address, limit = address + available, limit - available
        return b"".join(parts)

    def read(self, address: int, size: int) -> bytes | None:
        offset, available = self._locate(int(address))
        data = self.buffer[offset : offset + size] if 0 < size <= available else self.read_some(address, size)
        return data if len(data) == size else None

    def reader(self, base: int) -> Callable[[int, int], bytes]:
        """`read_some`, by offset from `base`."""
        return lambda offset, limit: self.read_some(base + offset, limit)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...] | None:
        """As `struct.unpack`, in the process's byte order, with no padding. `P` is one of its pointers."""
        layout = self.byte_order + layout.replace("P", "Q" if self.word_size == 8 else "I")
        data = self.read(address, struct.calcsize(layout))
        return None if data is None else struct.unpack(layout, data)

    def integer(self, address: int, size: int) -> int | None:
        data = self.read(address, size)
        return None if data is None else int.from_bytes(data, "little" if self.byte_order == "<" else "big")

    def word(self, address: int) -> int | None:
        return self.integer(address, self.word_size)

    def c_string(self, address: int, limit: int = 256) -> bytes | None:
        text, terminator, _ = self.read_some(address, limit).partition(b"\0")
        return text if terminator else None

    def view(self, address: int, size: int) -> Array:
        """Bytes without a copy: fewer than `size` where the captured piece ends first."""
        offset, available = self._locate(address)
        return self.data[offset : offset + max(min(int(size), available), 0)]

    def words(self, address: int, size: int) -> Array:
        """As `view`, in words. The array may be unaligned."""
        data = self.view(address, size)
        return data[: len(data) // self.word_size * self.word_size].view(self.word_dtype)

    def gather(self, addresses: Array, dtype: DTypeLike | None = None) -> Array:
        """One value (by default a word) from each address, as int64. Zero where it is not captured."""
        item = self.word_dtype if dtype is None else np.dtype(dtype).newbyteorder(self.byte_order)
        addresses = np.asarray(addresses)
        if not self or len(self.data) < item.itemsize or not addresses.size:
            return np.zeros(addresses.shape, np.int64)
        at_every_byte: Array = np.ndarray(len(self.data) - item.itemsize + 1, item, self.data, strides=(1,))
        if addresses.size == 1:  # as when one object is looked at, where numpy's calls would be most of the cost
            offset, available = self._locate(addresses.item())
            value = at_every_byte[offset] if available >= item.itemsize else 0
            return np.array(value).astype(np.int64).reshape(addresses.shape)
        if addresses.size > MANY_ADDRESSES and item in _READ_BY_LOOP and is_compiling():
            found, pieces = np.empty(addresses.shape, np.int64), (self.captured.start, self.captured.end, self.offset)
            in_order = np.ascontiguousarray(addresses, np.int64).reshape(-1)
            _read_each.run(ALWAYS, at_every_byte, item.itemsize, pieces, in_order, found.reshape(-1))
            return found
        offsets = self.offsets(addresses, item.itemsize)
        return np.where(offsets >= 0, at_every_byte[offsets].astype(np.int64, copy=False), 0)

    def gather_scattered(self, addresses: Array) -> Array:
        """As `gather`, on every core. It is for words so far apart that the system must map a page for each."""
        parts = np.array_split(addresses, len(addresses) // MANY_ADDRESSES + 1)
        return np.concatenate(list(in_parallel(self.gather, parts, lambda _: len(parts) > 1)))

    def offsets(self, addresses: Array, size: int = 1) -> Array:
        """Where `size` bytes at each address are in `data`, or -1."""
        addresses = np.asarray(addresses, np.int64)
        if addresses.size > MANY_ADDRESSES:  # mostly of one heap
            lowest = int(addresses.min())
            offset, available = self._locate(lowest)
            if int(addresses.max()) - lowest + size <= available:
                return addresses + (offset - lowest)
        row = self.captured.index(addresses)
        if not self:
            return row
        whole = (row >= 0) & (self.captured.end[row] - addresses >= size)
        return np.where(whole, self.offset[row] + (addresses - self.captured.start[row]), -1)

    def windows(self, within: Ranges | None = None, size: int = WINDOW) -> Iterator[tuple[int, Array]]:
        """The stored bytes as (address, view), in address order and in bounded steps."""
        for start, end in self.stored if within is None else self.stored & within:
            for address in range(start, end, size):
                yield address, self.view(address, min(size, end - address))

    def find(self, pattern: bytes, within: Ranges | None = None) -> Iterator[int]:
        """The address of each occurrence that lies inside one stored range."""
        for start, end in self.stored if within is None else self.stored & within:
            first, _ = self._locate(start)
            found = first - 1
            while (found := self.buffer.find(pattern, found + 1, first + end - start)) >= 0:
                yield start + found - first

    @cached_property
    def word_space(self) -> WordSpace:
        """Writers need not align memory in the file, but a large dump's pieces share one misalignment.

        The rare piece with another is left out, and so is everything in a process of the other byte order.
        """
        width, pieces = self.word_size, self.captured
        phases = (self.offset - pieces.start) % width
        phase = int(np.bincount(phases, pieces.end - pieces.start, width).argmax())
        rows = np.flatnonzero((phases == phase) & self.word_dtype.isnative)
        words = self.data[phase : phase + max(len(self.data) - phase, 0) // width * width]
        padding = -pieces.start[rows] % width
        return WordSpace(
            words.view(self.word_dtype.newbyteorder("=")),
            pieces.start[rows] + padding,
            pieces.end[rows],
            (self.offset[rows] + padding - phase) // width,
            width.bit_length() - 1,
        )

    @cached_property
    def zero_pages(self) -> Ranges:
        """Captured pages that hold only zeros, holes included."""
        return Ranges.union([self.captured - self.stored, *self._stored_zero_pages()])

    @property
    def stores_a_zero_page(self) -> bool:
        """Where there is one, a library's variables mostly have one too, so the small pieces are tried first."""
        is_small = self.stored.end - self.stored.start <= MIB
        return any(map(len, self._stored_zero_pages(is_small))) or bool(len(self.zero_pages & self.stored))

    def _stored_zero_pages(self, rows: Array | slice = slice(None)) -> Iterator[Ranges]:
        whole_pages = Ranges(-(-self.stored.start // PAGE) * PAGE, self.stored.end // PAGE * PAGE)[rows]
        windows = self.windows(whole_pages[whole_pages.end > whole_pages.start])
        return in_parallel(lambda window: _zero_pages(*window), windows, lambda window: len(window[1]) > MIB)

    def _addresses_of(self, file_extents: Ranges) -> Ranges:
        by_offset = np.argsort(self.offset, kind="stable")
        in_file = Ranges(self.offset, self.offset + self.captured.end - self.captured.start)[by_offset]
        if (in_file.start[1:] < in_file.end[:-1]).any():  # damage: two addresses share bytes of the file
            return self.captured
        kept = in_file & file_extents
        shift = (self.captured.start - self.offset)[by_offset[in_file.index(kept.start)]]
        # In whole pages, since a writer need not align memory to the file's blocks.
        return self.captured & Ranges.of((kept.start + shift) // PAGE * PAGE, -(-(kept.end + shift) // PAGE) * PAGE)


def _zero_pages(address: int, window: Array) -> Ranges:
    pages = window.view(np.uint64).reshape(-1, PAGE // 8)
    if pages[:, :16].any(axis=1).all():  # the usual case, settled by a glance at each page
        return Ranges.of()
    start = address + PAGE * np.flatnonzero(np.bitwise_or.reduce(pages, axis=1) == 0)
    return Ranges(start, start + PAGE)


def _pieces(start: ArrayLike, size: ArrayLike, offset: ArrayLike, file_size: int) -> tuple[Ranges, Array]:
    """Clamps the pieces to the file, trims overlaps, and joins those that continue each other."""
    starts, sizes, offsets = (np.asarray(column, np.uint64).view(np.int64) for column in (start, size, offset))
    starts = starts & LOW_63_BITS
    ends = starts + np.minimum(sizes, file_size - np.clip(offsets, 0, file_size))
    rows = np.flatnonzero((sizes > 0) & (offsets >= 0) & (ends > starts) & (ends <= HIGHEST_END))
    if not len(rows):
        return Ranges.of(), offsets[:0]
    rows = rows[np.argsort(starts[rows], kind="stable")]
    starts, ends, shifts = starts[rows], ends[rows], (offsets - starts)[rows]
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
    starts, ends, shifts = (column[ends > starts] for column in (starts, ends, shifts))
    apart = (starts[1:] != ends[:-1]) | (shifts[1:] != shifts[:-1])
    first, last = np.r_[True, apart], np.r_[apart, True]
    return Ranges(starts[first], ends[last]), (starts + shifts)[first]
