"""Finds the module that holds the .NET runtime."""

import re
from dataclasses import dataclass

from dumpscope.binary.pe import EXPORT_DIRECTORY, parse_pe
from dumpscope.process.dump import Module, Process
from dumpscope.report.regions import has_permission, region_ranges
from dumpscope.support.ranges import Ranges
from dumpscope.support.text import KIB, MIB

CORE_MODULES = ("libcoreclr.so", "libcoreclr.dylib", "coreclr.dll")
FRAMEWORK_MODULES = ("clr.dll", "mscorwks.dll")
BSS_SIZE = MIB  # an ELF module's zeroed data follows its last file mapping
MAX_DATA_SIZE = 32 * MIB
_VERSION_FOLDER = re.compile(r"Microsoft\.NETCore\.App[\\/](\d+\.\d+\.\d+[\w.-]{0,40})[\\/]", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Runtime:
    module: Module
    certain: bool = True  # false for a program that may have the runtime linked in

    @property
    def is_framework(self) -> bool:
        return self.module.name.lower() in FRAMEWORK_MODULES

    @property
    def version(self) -> str | None:
        if self.is_framework:
            return "Framework 4" if self.module.name.lower() == "clr.dll" else "Framework 2"
        found = _VERSION_FOLDER.search(self.module.path or "")
        return found[1] if found else None

    def data(self, process: Process) -> Ranges:
        """Where the variables of the runtime, and of a separately loaded collector, can be."""
        regions = process.regions
        read_only = region_ranges(regions)[regions["perms"].notna().to_numpy() & ~has_permission(regions, "w")]
        modules = [self.module, *(module for module in process.modules if "clrgc" in module.name.lower())]
        bss = 0 if process.os == "windows" else BSS_SIZE
        spans = Ranges.union(Ranges.span(module.base, module.size + bss) for module in modules)
        data = (spans - read_only) & process.memory.stored
        return data[(data.end - data.start).cumsum() <= MAX_DATA_SIZE]


def find_runtime(process: Process) -> Runtime | None:
    if not process.memory or process.memory.byte_order != "<":
        return None
    for names in (CORE_MODULES, FRAMEWORK_MODULES):
        for module in process.modules:
            if module.name.lower() in names:
                return Runtime(module)
    program = _single_file_program(process)
    # A damaged list of mappings can keep the runtime's library from being known as a module.
    return Runtime(program, certain=not set(CORE_MODULES).isdisjoint(process.stray_files)) if program else None


def _single_file_program(process: Process) -> Module | None:
    if process.os == "windows":
        program = next((module for module in process.modules if module.name.lower().endswith(".exe")), None)
        return program if program and _exports_runtime_info(process, program) else None
    paths = process.regions["path"].dropna().unique()
    if any("memfd:doublemapper" in path or path.endswith(".dll") for path in paths):
        entry_point = process.auxv.get(9, 0)  # AT_ENTRY
        return process.module_at(entry_point)
    return None


def _exports_runtime_info(process: Process, program: Module) -> bool:
    image = parse_pe(lambda offset, limit: process.memory.read_some(program.base + offset, limit), mapped=True)
    if image is None:
        return False
    rva, size = image.directories[EXPORT_DIRECTORY]
    return b"DotNetRuntimeInfo\0" in image.read_rva(rva, min(size, 64 * KIB))
