"""ELF sections and symbol tables, as record arrays: a large library has half a million symbols."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dumpscope.binary.elf import PT_DYNAMIC, ElfHeader, ElfImage, Reader, record_dtype
from dumpscope.support.ranges import Array

SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
SHF_EXECINSTR = 4
OBJECTS, FUNCTIONS = (1,), (2, 10)  # STT_OBJECT; STT_FUNC and STT_GNU_IFUNC
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ = 4, 5, 6, 10
DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
MAX_SYMBOL_LENGTH = 4096
MAX_TABLE_BYTES = 1 << 28
MAX_ALIASES = 16

_SECTION = {
    4: "name:4 type:4 flags:4 address:4 offset:4 size:4 link:4 info:4 align:4 entry:4",
    8: "name:4 type:4 flags:8 address:8 offset:8 size:8 link:4 info:4 align:8 entry:8",
}
_SYMBOL = {4: "name:4 value:4 size:4 info:1 other:1 section:2", 8: "name:4 info:1 other:1 section:2 value:8 size:8"}


@dataclass(frozen=True, eq=False)
class SymbolTable:
    """Sorted by address, as the file gives them: add the load bias."""

    start: Array
    size: Array
    name_offset: Array
    is_local: Array
    read_strings: Reader

    def __len__(self) -> int:
        return len(self.start)

    def name(self, row: int) -> str | None:
        """Still mangled, without its version."""
        text, terminator, _ = self.read_strings(int(self.name_offset[row]), MAX_SYMBOL_LENGTH).partition(b"\0")
        whole = terminator or len(text) == MAX_SYMBOL_LENGTH
        return text.partition(b"@")[0].decode(errors="replace") if text and whole else None

    def find(self, address: int) -> tuple[str, int] | None:
        """The name and start of the symbol that covers an address. Of aliases, the one that a programmer calls."""
        end = int(np.searchsorted(self.start, address, "right"))
        covering = [
            (-start, bool(self.is_local[row]), len(name) - len(name.lstrip("_")), len(name), name)
            for row in range(max(end - MAX_ALIASES, 0), end)
            if address - (start := int(self.start[row])) < self.size[row] and (name := self.name(row))
        ]
        return (min(covering)[-1], -min(covering)[0]) if covering else None


def read_sections(read: Reader, header: ElfHeader) -> Array:
    fields = header.fields
    return _records(read(fields.e_shoff, fields.e_shnum * fields.e_shentsize), header, _SECTION)


def named_sections(read: Reader, header: ElfHeader) -> dict[bytes, Any]:
    sections = read_sections(read, header)
    if header.fields.e_shstrndx >= len(sections):
        return {}
    names = int(sections["offset"][header.fields.e_shstrndx])
    return {read(names + int(section["name"]), 32).partition(b"\0")[0]: section for section in sections}


def file_symbols(
    read: Reader, view: Callable[[int, int], bytes | memoryview], header: ElfHeader, kinds: tuple[int, ...]
) -> SymbolTable | None:
    """A file's full table, or else its dynamic one."""
    sections = read_sections(read, header)
    for section_type in (SHT_SYMTAB, SHT_DYNSYM):
        for table in sections[(sections["type"] == section_type) & (sections["link"] < len(sections))]:
            strings = sections[table["link"]]
            data = view(int(table["offset"]), min(int(table["size"]), MAX_TABLE_BYTES))
            return _table(data, header, kinds, _window(read, int(strings["offset"]), int(strings["size"])))
    return None


def dynamic_symbols(read: Reader, image: ElfImage, base: int, kinds: tuple[int, ...]) -> SymbolTable | None:
    """As much of a loaded image's dynamic table as `read`, which takes addresses, can give."""
    bias, header = base - image.link_base, image.header
    for segment in image.segments[image.segments["type"] == PT_DYNAMIC][:1]:
        data = read(bias + int(segment["vaddr"]), min(int(segment["memsz"]), 1 << 16))
        words = np.frombuffer(data, f"{header.byte_order}u{header.word_size}", len(data) // header.word_size).tolist()
        tags = dict(zip(words[::2], words[1::2], strict=False))
        places = {  # glibc's loader relocates some of these in place, and other loaders do not
            tag: tags[tag] + (0 if 0 <= tags[tag] - base < image.size else bias)
            for tag in (DT_SYMTAB, DT_STRTAB, DT_HASH, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED)
            if tag in tags
        }
        if DT_SYMTAB in places and DT_STRTAB in places:
            start = places[DT_SYMTAB]  # its length is not recorded, but one of the other tables follows it
            end = min((place for place in places.values() if place > start), default=start)
            strings = _window(read, places[DT_STRTAB], tags.get(DT_STRSZ, 0))
            return _table(read(start, min(end - start, MAX_TABLE_BYTES)), header, kinds, strings)
    return None


def _window(read: Reader, start: int, size: int) -> Reader:
    return lambda offset, limit: read(start + offset, min(limit, size - offset)) if offset < size else b""


def _records(data: bytes | memoryview, header: ElfHeader, layouts: dict[int, str]) -> Array:
    record = record_dtype(layouts[header.word_size], header.byte_order)
    return np.frombuffer(data, record, len(data) // record.itemsize)


def _table(data: bytes | memoryview, header: ElfHeader, kinds: tuple[int, ...], strings: Reader) -> SymbolTable:
    symbols = _records(data, header, _SYMBOL)
    rows = np.flatnonzero(np.isin(np.arange(256) & 15, kinds).take(symbols["info"]))
    rows = rows[(symbols["size"][rows] > 0) & (symbols["section"][rows] != 0)]
    rows = rows[np.argsort(symbols["value"][rows].astype(np.int64))]
    start, size, name = (symbols[column][rows].astype(np.int64) for column in ("value", "size", "name"))
    return SymbolTable(start, size, name, symbols["info"][rows] >> 4 == 0, strings)
