"""The parts of ELF that cores and loaded images share."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.structs import ELFStructs

from dumpscope.process.memory import AddressSpace, ByteOrder
from dumpscope.support.ranges import Array

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
PF_X = 1
AT_PHDR, AT_PAGESZ, AT_BASE, AT_ENTRY, AT_EXECFN, AT_SYSINFO_EHDR = 3, 6, 7, 9, 31, 33
NT_GNU_BUILD_ID = 3

Reader = Callable[[int, int], bytes]  # (offset, limit): as many bytes as there are

_SEGMENT_FIELDS = {
    4: "type:4 offset:4 vaddr:4 paddr:4 filesz:4 memsz:4 flags:4 align:4",
    8: "type:4 flags:4 offset:8 vaddr:8 paddr:8 filesz:8 memsz:8 align:8",
}


@cache
def record_dtype(fields: str, byte_order: str) -> np.dtype[Any]:
    """From the names and widths of unsigned fields."""
    pairs = (field.split(":") for field in fields.split())
    return np.dtype([(name, f"{byte_order}u{width}") for name, width in pairs])


@dataclass(frozen=True)
class ElfHeader:
    word_size: int
    byte_order: ByteOrder
    fields: Any  # by their names in the specification, with pyelftools' names for values

    @property
    def segment_dtype(self) -> np.dtype[Any]:
        return record_dtype(_SEGMENT_FIELDS[self.word_size], self.byte_order)

    def segments(self, table: bytes) -> Array:
        """Program headers as one record array: pyelftools takes seconds over the 65,000 that a core can have."""
        return np.frombuffer(table, self.segment_dtype, len(table) // self.segment_dtype.itemsize)


class Note(NamedTuple):
    owner: bytes
    type: int
    data: bytes


@cache
def _structs(word_size: int, byte_order: str) -> Any:
    structs = ELFStructs(little_endian=byte_order == "<", elfclass=8 * word_size)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


def parse_header(head: bytes) -> ElfHeader | None:
    if len(head) < 64 or not head.startswith(MAGIC) or head[4] not in (1, 2) or head[5] not in (1, 2):
        return None
    return _parse_header(bytes(head[:64]))


@lru_cache(1024)
def _parse_header(head: bytes) -> ElfHeader:
    word_size = 4 * head[4]
    byte_order: ByteOrder = "<" if head[5] == 1 else ">"
    return ElfHeader(word_size, byte_order, _structs(word_size, byte_order).Elf_Ehdr.parse(head))


def parse_notes(data: bytes, byte_order: str, alignment: int = 4) -> Iterator[Note]:
    """Stops at the first note that is cut off, or at padding."""
    position = 0
    while position + 12 <= len(data):
        name_size, size, note_type = struct.unpack_from(byte_order + "III", data, position)
        start = position + 12 + name_size
        start += -start % alignment
        if start + size > len(data) or not (name_size or size or note_type):
            return
        yield Note(data[position + 12 : start].partition(b"\0")[0], note_type, data[start : start + size])
        position = start + size + -size % alignment


@dataclass(frozen=True, eq=False)
class ElfImage:
    """A program or library, read from its first bytes in a file or in memory."""

    header: ElfHeader
    segments: Array
    build_id: str | None

    @property
    def link_base(self) -> int:
        """The address that the file gives its own first byte. Subtract it from the module's base for the load bias."""
        first = self.segments[self.segments["type"] == PT_LOAD][0]
        return int(first["vaddr"]) - int(first["offset"])

    @property
    def size(self) -> int:
        loads = self.segments[self.segments["type"] == PT_LOAD]
        return max(int(load["vaddr"]) + int(load["memsz"]) for load in loads) - self.link_base

    def file_reader(self, read: Reader) -> Reader:
        """Turns a reader of the file into one that takes offsets from the loaded image's base."""
        loads = self.segments[self.segments["type"] == PT_LOAD][["vaddr", "filesz", "offset"]].tolist()
        link_base = self.link_base

        def read_loaded(position: int, limit: int) -> bytes:
            for start, size, offset in loads:
                if 0 <= (inside := position + link_base - start) < size:
                    return read(offset + inside, min(limit, size - inside))
            return b""

        return read_loaded


def parse_image(read: Reader, *, mapped: bool) -> ElfImage | None:
    header = parse_header(read(0, 64))
    if header is None or header.fields.e_type not in ("ET_EXEC", "ET_DYN"):
        return None
    segments = header.segments(read(header.fields.e_phoff, header.fields.e_phnum * header.segment_dtype.itemsize))
    if PT_LOAD not in segments["type"]:
        return None
    image = ElfImage(header, segments, None)
    for segment in segments[segments["type"] == PT_NOTE][:16]:
        position = int(segment["vaddr"]) - image.link_base if mapped else int(segment["offset"])
        data = read(position, min(int(segment["filesz"]), 1 << 16))
        for note in parse_notes(data, header.byte_order, 8 if segment["align"] == 8 else 4):
            if note.owner == b"GNU" and note.type == NT_GNU_BUILD_ID and 0 < len(note.data) <= 64:
                return ElfImage(header, segments, note.data.hex())
    return image


def image_at(memory: AddressSpace, base: int) -> ElfImage | None:
    return parse_image(memory.reader(base), mapped=True)
