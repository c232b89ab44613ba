"""Function names and source lines, from the best source that each module has."""

from contextlib import suppress
from functools import cache
from typing import Protocol

from dumpscope.binary.dwarf import Budget, DebugInfo, damage_as_unreadable
from dumpscope.binary.dwarf.places import Place, Places
from dumpscope.binary.dwarf.units import UnreadableDwarf
from dumpscope.binary.elf import parse_header
from dumpscope.binary.files import SYSTEM_DEBUG_FILES, Binaries, Binary
from dumpscope.binary.image import Image
from dumpscope.binary.symbols import FUNCTIONS, SymbolTable, dynamic_symbols
from dumpscope.passes.stacks.breakpad import find_symbol_file
from dumpscope.passes.stacks.images import Images
from dumpscope.passes.stacks.pe_symbols import PdbSymbols, PeSymbols
from dumpscope.support.text import MIB, clean_name

# For DWARF, in the units of its Budget. A crash is worth a wait, and so is a folder of binaries that someone has named.
BUDGET, BUDGET_FOR_A_CRASH, BUDGET_WITH_FOLDER = 6 * MIB, 16 * MIB, 100 * MIB


class Functions(Protocol):
    def find(self, address: int) -> tuple[str, int] | None:
        """The mangled name and the start of the function at an address, which is as the file gives it."""


class Names:
    def __init__(self, images: Images, binaries: Binaries) -> None:
        self.images, self.binaries = images, binaries
        self.function = cache(self._function)
        self._sources, self._files = cache(self._open_sources), cache(self._open_files)
        self.symbol_file = cache(lambda image: find_symbol_file(image.module, binaries))
        has_crashed = images.process.crash and not images.process.crash.sent_from_outside
        self._budget = Budget(BUDGET_WITH_FOLDER if binaries.folder else BUDGET_FOR_A_CRASH if has_crashed else BUDGET)
        self._dwarf = cache(self._open_dwarf)

    def function_start(self, address: int) -> int | None:
        found = self.function(address)
        return found[1] if found else None

    def places(self, address: int) -> list[Place]:
        """The inlined calls at an address, innermost first, and then the line in the function that has the code."""
        image = self.images.at(address)
        if image is None:
            return []
        if symbols := self.symbol_file(image):
            return symbols.places(address - image.base)
        if pdb := self.binaries.pdb(image.module):
            found = pdb.source_line(address - image.base)
            return [Place(None, clean_name(found[0]), found[1])] if found else []
        return next(filter(None, (each.find(address - image.bias) for each in self._dwarf(image))), [])

    def _open_dwarf(self, image: Image) -> list[Places]:
        """The system's debug files are large and compressed, and few readers have those sources."""
        found = []
        for file in self._files(image):
            with suppress(UnreadableDwarf), damage_as_unreadable():
                is_wanted = len(file.data) and not file.path.is_relative_to(SYSTEM_DEBUG_FILES)
                if is_wanted and (info := DebugInfo.of(file, self._budget)):
                    found.append(Places(info))
        return found

    def _function(self, address: int) -> tuple[str, int] | None:
        image = self.images.at(address)
        for source, origin in self._sources(image) if image else ():
            if found := source.find(address - origin):
                return found[0], found[1] + origin
        return None

    def _open_files(self, image: Image) -> list[Binary]:
        own = [image.binary] if image.binary else []
        return list({file.path: file for file in own + self.binaries.debug_files(image.module)}.values())

    def _open_sources(self, image: Image) -> list[tuple[Functions, int]]:
        """Each with the address that its own are relative to."""
        sources: list[tuple[Functions, int]] = []
        if symbols := self.symbol_file(image):
            sources.append((symbols, image.base))
        if pdb := self.binaries.pdb(image.module):
            sources.append((PdbSymbols(image, pdb, self.images.memory.word_size), image.base))
        if image.pe:
            return [*sources, (PeSymbols(image), image.base)]
        tables: list[SymbolTable | None] = [
            file.symbols(header, FUNCTIONS) for file in self._files(image) if (header := parse_header(file.read(0, 64)))
        ]
        if image.elf and not any(tables):
            tables.append(dynamic_symbols(image.read, image.elf, image.base, FUNCTIONS))
        return sources + [(table, image.bias) for table in sorted(filter(None, tables), key=len, reverse=True)]
