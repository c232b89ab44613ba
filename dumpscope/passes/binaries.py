"""Finds the files that a dump's modules were loaded from."""

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dumpscope.model.dump import Module
from dumpscope.model.elf import parse_image
from dumpscope.model.pe import parse_pe


@dataclass(frozen=True, eq=False)
class Binary:
    path: Path
    data: mmap.mmap

    def read(self, offset: int, limit: int) -> bytes:
        return self.data[offset : offset + limit] if 0 <= offset < len(self.data) else b""

    @cached_property
    def id(self) -> str | None:
        if elf := parse_image(self.read, mapped=False):
            return elf.build_id
        pe = parse_pe(self.read, mapped=False)
        return pe.debug_id if pe else None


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

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        """Every file under the folder, by its name in lower case."""
        files: dict[str, list[Path]] = {}
        for parent, _, names in os.walk(self.folder) if self.folder else ():
            for name in sorted(names):
                files.setdefault(name.lower(), []).append(Path(parent, name))
        return files

    def candidates(self, name: str, recorded_path: str | None = None) -> Iterator[Binary]:
        """Files that may be the one meant. The caller must check that they are."""
        paths = list(self.by_name.get(name.lower(), ()))
        # A UNC path would send a Windows host to the network.
        if recorded_path and os.path.isabs(recorded_path) and not set(recorded_path[:2]) <= set("/\\"):
            paths.append(Path(recorded_path.removesuffix(" (deleted)")))
        return (binary for path in paths if (binary := open_binary(path)))

    def find(self, module: Module) -> Binary | None:
        """The module's file, only if it is provably the same build."""
        if module not in self._found:
            candidates = list(self.candidates(module.name, module.path))
            self._found[module] = next((each for each in candidates if _same_build(each, module)), None)
            if candidates and module.id and self._found[module] is None:
                self.mismatched.add(module.name)
        return self._found[module]


def _same_build(binary: Binary, module: Module) -> bool:
    if module.id and binary.id:
        return binary.id == module.id
    if module.timestamp and (pe := parse_pe(binary.read, mapped=False)):
        return (pe.timestamp, pe.size) == (module.timestamp, module.size)
    return False
