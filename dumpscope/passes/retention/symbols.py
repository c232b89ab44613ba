"""Names for native things: globals from symbol tables, C++ classes from their vtables."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dumpscope.model.dump import Module, Process
from dumpscope.model.elf import PT_LOAD, ElfImage, parse_image
from dumpscope.model.ranges import Array, Ranges
from dumpscope.model.text import clean_name
from dumpscope.passes.binaries import Binaries, Binary

SHT_SYMTAB, SHT_DYNSYM, STT_OBJECT = 2, 11, 1
MAX_MANGLED_LENGTH = 1024

_SECTION = {
    4: "name:4 type:4 flags:4 address:4 offset:4 size:4 link:4 info:4 align:4 entry:4",
    8: "name:4 type:4 flags:8 address:8 offset:8 size:8 link:4 info:4 align:8 entry:8",
}
_SYMBOL = {4: "name:4 value:4 size:4 info:1 other:1 section:2", 8: "name:4 info:1 other:1 section:2 value:8 size:8"}
_STANDARD = {"St": "std", "Sa": "std::allocator", "Sb": "std::basic_string", "Ss": "std::string"}
_STANDARD |= {"Si": "std::istream", "So": "std::ostream", "Sd": "std::iostream"}
_PART = re.compile(r"(S[tabsiod])|[LK]*(B?)([1-9]\d{0,3})")
_TYPE_NAME = re.compile(rb"\*?[NSZ1-9][\w$.]+")


class Globals(NamedTuple):
    ranges: Ranges  # in the process
    name_offsets: Array
    binary: Binary

    def name(self, row: int) -> str:
        raw = self.binary.read(int(self.name_offsets[row]), MAX_MANGLED_LENGTH).partition(b"\0")[0]
        text = raw.decode(errors="replace").partition("@")[0]
        return clean_name((demangle(text[2:]) if text.startswith("_Z") else None) or text)


def demangle(mangled: str) -> str | None:
    """The qualified name in an Itanium ABI symbol or type name. Template arguments are left out."""
    if mangled.startswith("Z"):  # local to a function
        function, local = demangle(mangled[1:].lstrip("Z")), demangle(mangled.rpartition("E")[2].lstrip("Z"))
        return function and f"{function}()::{local or '…'}"
    parts, position = [], int(mangled.startswith("N"))
    while found := _PART.match(mangled, position):
        position = found.end() + int(found[3] or 0)
        if position > len(mangled):
            return None
        if not found[2]:  # an ABI tag is no part of the name
            name = _STANDARD[found[1]] if found[1] else mangled[found.end() : position]
            parts.append("(anonymous)" if name.startswith("_GLOBAL__N") else name)
    return "::".join(parts) + ("<…>" if mangled.startswith("I", position) else "") if parts else None


def _table(binary: Binary, image: ElfImage, fields: dict[int, str], offset: int, size: int) -> Array:
    pairs = (field.split(":") for field in fields[image.header.word_size].split())
    record = np.dtype([(name, f"{image.header.byte_order}u{width}") for name, width in pairs])
    data = binary.read(offset, size)
    return np.frombuffer(data, record, len(data) // record.itemsize)


class Symbols:
    def __init__(self, process: Process, binaries: Binaries) -> None:
        self.process, self.memory, self.binaries = process, process.memory, binaries
        self._file = cache(self._open)

    def _open(self, module: Module) -> tuple[Binary, ElfImage] | None:
        binary = self.binaries.find(module)
        image = parse_image(binary.read, mapped=False) if binary else None
        return (binary, image) if binary and image else None

    def globals_of(self, module: Module) -> Globals | None:
        if not (file := self._file(module)):
            return None
        binary, image = file
        header = image.header.fields
        sections = _table(binary, image, _SECTION, header.e_shoff, header.e_shnum * header.e_shentsize)
        tables = [section for kind in (SHT_SYMTAB, SHT_DYNSYM) for section in sections[sections["type"] == kind]]
        if not tables or tables[0]["link"] >= len(sections):
            return None
        symbols = _table(binary, image, _SYMBOL, int(tables[0]["offset"]), int(tables[0]["size"]))
        symbols = symbols[(symbols["info"] & 15 == STT_OBJECT) & (symbols["size"] > 0) & (symbols["section"] != 0)]
        symbols = symbols[np.argsort(symbols["value"], kind="stable")]
        start = symbols["value"].astype(np.int64) + (module.base - image.link_base)
        strings = int(sections["offset"][tables[0]["link"]]) % (1 << 62)
        ranges = Ranges(start, start + symbols["size"].astype(np.int64))
        return Globals(ranges, symbols["name"].astype(np.int64) + strings, binary)

    def class_of(self, vtable: int) -> str | None:
        """Before a vtable come a zero offset and the class's type_info, whose second word leads to its name."""
        word = self.memory.word_size
        if self._word(vtable - 2 * word) != 0 or not (info := self._word(vtable - word)):
            return None
        if not self.process.module_at(self._word(info) or 0):  # a type_info has a vtable of its own
            return None
        name, terminator, _ = self._read(self._word(info + word) or 0, MAX_MANGLED_LENGTH).partition(b"\0")
        readable = demangle(name.decode().lstrip("*")) if terminator and _TYPE_NAME.fullmatch(name) else None
        return clean_name(readable) if readable else None

    def _word(self, address: int) -> int | None:
        data = self._read(address, self.memory.word_size)
        return int(np.frombuffer(data, self.memory.word_dtype)[0]) if len(data) == self.memory.word_size else None

    def _read(self, address: int, limit: int) -> bytes:
        """From a module's memory, or from its file where the dump left constant data out."""
        module = self.process.module_at(address)
        if module is None:
            return b""
        return self.memory.read_some(address, limit) or next(self._read_file(module, address, limit), b"")

    def _read_file(self, module: Module, address: int, limit: int) -> Iterator[bytes]:
        if file := self._file(module):
            binary, image = file
            linked = address - module.base + image.link_base
            for start, size, offset in image.segments[image.segments["type"] == PT_LOAD][
                ["vaddr", "filesz", "offset"]
            ].tolist():
                if 0 <= linked - start < size:
                    yield binary.read(offset + linked - start, min(limit, start + size - linked))
