"""Finds the files that a dump's modules were loaded from."""

import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from dumpscope.binary.elf import ElfHeader, parse_header, parse_image
from dumpscope.binary.pdb import PDB_MAGIC, Pdb
from dumpscope.binary.pe import breakpad_id, parse_pe
from dumpscope.binary.symbols import SHF_EXECINSTR, SHT_NOBITS, SymbolTable, file_symbols, read_sections
from dumpscope.process.dump import Module
from dumpscope.process.excerpts import FileExcerpt

SYSTEM_DEBUG_FILES = Path("/usr/lib/debug/.build-id")
MAX_FILES_TO_IDENTIFY = 5000


@dataclass(frozen=True, eq=False)
class Binary:
    path: Path
    data: mmap.mmap | bytes

    def read(self, offset: int, limit: int) -> bytes:
        return self.data[offset : offset + limit] if 0 <= offset < len(self.data) else b""

    def view(self, offset: int, limit: int) -> bytes | memoryview:
        """As `read`, with no copy."""
        return memoryview(self.data)[offset : offset + limit] if 0 <= offset < len(self.data) else b""

    @cached_property
    def id(self) -> str | None:
        if elf := parse_image(self.read, mapped=False):
            return elf.build_id
        if self.pdb:
            return self.pdb.id
        pe = parse_pe(self.read, mapped=False)
        return pe.debug_id if pe else None

    @cached_property
    def pdb(self) -> Pdb | None:
        return Pdb(self.read, len(self.data)) if self.read(0, len(PDB_MAGIC)) == PDB_MAGIC else None

    def symbols(self, header: ElfHeader, kinds: tuple[int, ...]) -> SymbolTable | None:
        return file_symbols(self.read, self.view, header, kinds)

    @cached_property
    def is_debug_file(self) -> bool:
        """One that was split off its binary: it has the same id, but none of the code or data."""
        if (header := parse_header(self.read(0, 64))) is None:
            return self.pdb is not None
        sections = read_sections(self.read, header)
        return bool(((sections["type"] == SHT_NOBITS) & (sections["flags"] & SHF_EXECINSTR != 0)).any())


@dataclass(frozen=True, eq=False)
class _Carried(Binary):
    """It has no `data`, and only some of it can be read."""

    excerpt: FileExcerpt

    def read(self, offset: int, limit: int) -> bytes:
        return self.excerpt.read(offset, limit)

    view = read


def open_binary(path: Path) -> Binary | None:
    """None unless it is a readable regular file: a path from a dump can name a device or a pipe."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return Binary(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):
        return None


class Binaries:
    """The files under `--binaries`, and those at the paths that the dump recorded."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.mismatched: set[str] = set()  # modules for which only a different build was found
        self._found: dict[Module, Binary | None] = {}
        self._pdbs: dict[Module, Pdb | None] = {}

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        """Every file under the folder, by its name in lower case."""
        files: dict[str, list[Path]] = {}
        for parent, _, names in os.walk(self.folder) if self.folder else ():
            for name in sorted(names):
                files.setdefault(name.lower(), []).append(Path(parent, name))
        return files

    @cached_property
    def _by_id(self) -> dict[str | None, list[Path]]:
        """For files that were renamed. In a large folder, only names are searched."""
        paths = [path for paths in self.by_name.values() for path in paths]
        files: dict[str | None, list[Path]] = {}
        for binary in _opened(paths if len(paths) <= MAX_FILES_TO_IDENTIFY else ()):
            files.setdefault(binary.id, []).append(binary.path)
        return files

    def candidates(self, name: str, recorded_path: str | None = None) -> Iterator[Binary]:
        """Files that may be the one meant. The caller must check that they are."""
        paths = list(self.by_name.get(name.lower(), ()))
        # A UNC path would send a Windows host to the network.
        if recorded_path and os.path.isabs(recorded_path) and not set(recorded_path[:2]) <= set("/\\"):
            paths.append(Path(recorded_path.removesuffix(" (deleted)")))
        return _opened(paths)

    def find(self, module: Module) -> Binary | None:
        """The module's file, only if it is provably the same build."""
        if module not in self._found:
            named = [each for each in self.candidates(module.name, module.path) if not each.is_debug_file]
            renamed = (each for each in self._with_id(module) if not each.is_debug_file)
            self._found[module] = next((each for each in chain(named, renamed) if self._fits(each, module)), None)
            if named and (module.id or module.timestamp) and not (self._found[module] or module.excerpt):
                self.mismatched.add(module.name)
        return self._found[module]

    def file_or_excerpt(self, module: Module) -> Binary | None:
        """For unwind tables and symbols, which a snapshot carries."""
        found = self.find(module)
        if found or not (module.excerpt and parse_image(module.excerpt.read, mapped=False)):
            return found
        return _Carried(Path(module.name), b"", module.excerpt)

    def _fits(self, binary: Binary, module: Module) -> bool:
        """Conda links with no build id. A first page has the size and the place of every part of the file.

        Another build could still have the same, so a file at the recorded path must also be older than the dump.
        """
        if not module.first_page:
            return _same_build(binary, module)
        is_chosen = self.folder and binary.path.is_relative_to(self.folder)
        is_older = (
            module.dumped_at and str(binary.path) == module.path and binary.path.stat().st_mtime <= module.dumped_at
        )
        return bool(is_chosen or is_older) and binary.read(0, len(module.first_page)) == module.first_page

    def debug_files(self, module: Module) -> list[Binary]:
        """Other files of the same build, which may have the symbols that the module's own was stripped of."""
        if not module.id:
            return []
        by_build_id, name = f"{module.id[2:]}.debug", f"{module.name}.debug"
        found = [*self.candidates(by_build_id), *self.candidates(name, f"{module.path}.debug"), *self._with_id(module)]
        found += _opened([SYSTEM_DEBUG_FILES / module.id[:2] / by_build_id])
        return list({each.path: each for each in found if _same_build(each, module)}.values())

    def pdb(self, module: Module) -> Pdb | None:
        """The one with the module's GUID and age."""
        if module not in self._pdbs:
            named = list(self.candidates(f"{module.name.rpartition('.')[0]}.pdb")) if module.id else []
            files = chain(named, self._with_id(module))
            self._pdbs[module] = next((each.pdb for each in files if each.pdb and each.id == module.id), None)
            if named and self._pdbs[module] is None:
                self.mismatched.add(module.name)
        return self._pdbs[module]

    def _with_id(self, module: Module) -> Iterator[Binary]:
        if module.id:
            yield from _opened(self._by_id.get(module.id, ()))


def _opened(paths: Iterable[Path]) -> Iterator[Binary]:
    return (binary for path in paths if (binary := open_binary(path)))


def _same_build(binary: Binary, module: Module) -> bool:
    if module.id and binary.id:
        return module.id in (binary.id, breakpad_id(binary.id))
    if module.timestamp and (pe := parse_pe(binary.read, mapped=False)):
        return (pe.timestamp, pe.size) == (module.timestamp, module.size)
    return False
