"""Names for native things: globals from symbol tables, C++ classes from their vtables."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from dumpscope.binary.elf import parse_image
from dumpscope.binary.files import Binaries
from dumpscope.binary.image import Image
from dumpscope.binary.symbols import OBJECTS
from dumpscope.heap.msvc_classes import msvc_class
from dumpscope.process.dump import Module, Process
from dumpscope.process.memory import PAGE
from dumpscope.support.demangle import MAX_MANGLED_LENGTH, demangle, short_name
from dumpscope.support.ranges import Array, Ranges

_NAME_PART = re.compile(r"S[tabsiod]|B?([1-9]\d{0,3})")
_TYPE_NAME = re.compile(rb"\*?[NSZ1-9][\w$.]+")


class Globals(NamedTuple):
    ranges: Ranges  # in the process
    symbol: Callable[[int], str | None]  # by row

    def name(self, row: int) -> str | None:
        symbol = self.symbol(row)
        return (_brief(demangle(symbol)).lstrip("*&") or demangle(symbol)) if symbol else None


def class_name(mangled: str) -> str | None:
    """From the text in a type_info. Template arguments are cut off first: PyTorch has 12,000 classes that differ so."""
    if opening := _template_opening(mangled):
        template = _type_name(opening[:-1] + "E" * mangled.startswith("N"))
        return template and f"{template}<…>"
    return _type_name(mangled)


def _template_opening(mangled: str) -> str | None:
    """A template's name as far as the letter that begins its arguments."""
    position = int(mangled.startswith("N"))
    while part := _NAME_PART.match(mangled, position):
        position = part.end() + int(part[1] or 0)
    return mangled[: position + 1] if position > 1 and mangled.startswith("I", position) else None


@lru_cache(maxsize=4096)
def _type_name(mangled: str) -> str | None:
    before, found, name = demangle(f"_ZTS{mangled}").partition("typeinfo name for ")
    return _brief(name) if found and not before else None


def _brief(name: str) -> str:
    return short_name(name).replace("(anonymous namespace)", "(anonymous)")


class Symbols:
    def __init__(self, process: Process, binaries: Binaries) -> None:
        self.memory, self.binaries, self._is_windows = process.memory, binaries, process.os == "windows"
        self.modules = process.module_ranges
        image = cache(lambda module: module and Image(module, process, binaries))
        self._image_of_page: Callable[[int], Image | None] = cache(lambda page: image(process.module_at(page * PAGE)))
        self.globals_of = cache(self._read_globals)

    def _read_globals(self, module: Module) -> Globals | None:
        """From whichever file of this build has the most symbols."""
        if pdb := self.binaries.pdb(module):
            start, size = np.array([each[:2] for each in pdb.variables], np.int64).reshape(-1, 2).T
            return Globals(Ranges(module.base + start, module.base + start + size), lambda row: pdb.variables[row].name)
        found = []
        for binary in (self.binaries.file_or_excerpt(module), *self.binaries.debug_files(module)):
            image = parse_image(binary.read, mapped=False) if binary else None
            if binary and image and (table := binary.symbols(image.header, OBJECTS)):
                start = table.start + (module.base - image.link_base)
                found.append(Globals(Ranges(start, start + table.size), table.name))
        return max(found, key=lambda each: len(each.ranges), default=None)

    def classes_of(self, vtables: Array) -> Iterator[str | None]:
        locators = self._words(vtables - self.memory.word_size).tolist() if self._is_windows else [0] * len(vtables)
        for name, locator in zip(self._itanium_classes(vtables), locators, strict=True):
            microsofts = msvc_class(self.memory, locator) if locator > 0 and not name else None
            yield _brief(microsofts) if microsofts else name

    def _itanium_classes(self, vtables: Array) -> Iterator[str | None]:
        """Before a vtable come a zero offset and the class's type_info, whose second word leads to its name."""
        word = self.memory.word_size
        info = self._words((vtables - word) * (self._words(vtables - 2 * word) == 0))
        has_info = self.modules.index(self._words(info)) >= 0
        opening, name = b"", None  # of the latest, if it is a template: its classes mostly lie together
        for address in np.maximum(self._words((info + word) * has_info), 0).tolist():
            if not address:
                yield None
                continue
            if not (opening and self._read(address, len(opening)) == opening):
                opening, name = self._class_at(address)
            yield name

    def _class_at(self, address: int) -> tuple[bytes, str | None]:
        """The bytes that every class of its template begins with, or none; and its name."""
        text, terminator, _ = self._read(address, MAX_MANGLED_LENGTH).partition(b"\0")
        if not _TYPE_NAME.fullmatch(text):
            return b"", None
        mangled = text.decode().lstrip("*")
        if opening := _template_opening(mangled):  # its arguments are not shown, and so need not be whole
            return text[: len(text) - len(mangled) + len(opening)], class_name(mangled)
        return b"", class_name(mangled) if terminator else None

    def _words(self, addresses: Array) -> Array:
        """One from each address in a module, or -1."""
        memory, in_module = self.memory, self.modules.index(addresses) >= 0
        captured = in_module & (memory.offsets(addresses, memory.word_size) >= 0)
        words = np.where(captured, memory.gather(addresses), -1)
        for row in np.flatnonzero(in_module & ~captured).tolist():
            if len(data := self._read(int(addresses[row]), memory.word_size)) == memory.word_size:
                words[row] = np.frombuffer(data, memory.word_dtype)[0]
        return words

    def _read(self, address: int, limit: int) -> bytes:
        image = self._image_of_page(address // PAGE)
        return image.read(address, limit) if image else b""
