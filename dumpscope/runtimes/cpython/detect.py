"""Finds the module that holds the interpreter, and which Python it is."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dumpscope.process.dump import Module, Process
from dumpscope.process.memory import PAGE
from dumpscope.runtimes.cpython import layout as at
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import MIB

_NAMED_PYTHON = re.compile(r"(lib)?(python|pypy)[\d.]*[a-z_-]{0,4}(\.so[\d.]*|\.dll|\.exe)?", re.IGNORECASE)
# Py_GetVersion formats sys.version into a static buffer when the interpreter starts.
# The pattern begins at its first dot, since a fixed byte is found ten times as fast as one of two digits.
_VERSION = re.compile(rb"\.(?<=([23])\.)(\d{1,2}\.\d{1,3}(?:(?:a|b|rc)\d)?\+?) [(|ef][^\0]{10,200}\]\0")
_MOST_DATA = 64 * MIB
_MOST_BSS = 4 * MIB
_LARGEST_LAUNCHER = 1 * MIB  # a program or stub of that name that only loads the interpreter
_AT_PHDR = 3
_MEMBER_SIZE = 40  # type.__itemsize__
_OFFSETS = (at.Offsets(), at.Offsets().moved(at.FREE_THREADED_GROWTH))


@dataclass(frozen=True, eq=False)
class Build:
    module: Module
    data: Ranges  # the module's variables
    address: Array  # of each word of `data`
    words: Array
    version: str | None
    metatype: int | None  # the address of `type`; None where objects do not begin as in a 64-bit build
    free_threaded: bool = False

    @property
    def state(self) -> Ranges:
        """The interpreter's own variables. Where a program links it in, they cannot be told from the program's."""
        return self.data if _NAMED_PYTHON.fullmatch(self.module.name) else Ranges.of()

    @cached_property
    def pointers(self) -> tuple[Array, Array]:
        """The distinct words that could be addresses, and how many variables have each."""
        return np.unique(self.words[self.words >= PAGE], return_counts=True)

    @property
    def minor(self) -> int | None:
        return int(self.version.split(".")[1]) if self.version and self.version.startswith("3.") else None

    @property
    def layouts(self) -> dict[int, at.Layout]:
        return at.FREE_THREADED_LAYOUTS if self.free_threaded else at.LAYOUTS


def is_pypy(process: Process) -> bool:
    return any(_NAMED_PYTHON.fullmatch(module.name) and "pypy" in module.name.lower() for module in process.modules)


def find_build(process: Process) -> Build | None:
    """A program may link the interpreter statically, under any name, so the executable is a candidate too."""
    named = [module for module in process.modules if _NAMED_PYTHON.fullmatch(module.name)]
    executable = process.module_at(process.auxv.get(_AT_PHDR, 0)) or next(iter(process.modules), None)
    renamed = [module for module in process.modules if module.name.lower().startswith("libpython")]
    for module in dict.fromkeys([*named, *renamed, *([executable] if executable else [])]):
        if build := _build_in(process, module, trust_version=module in named):
            return build
    return None


def unrecognized_interpreter(process: Process) -> str | None:
    """For a process with no build: a file that is Python by its name and size, and is not just yet to be started."""
    for module in process.modules:
        if _NAMED_PYTHON.fullmatch(module.name) and module.size > _LARGEST_LAUNCHER:
            address, words = _words_of(process, _variables(process, module))
            if not any(len(_metatypes(process, address, words, offsets)) for offsets in _OFFSETS):
                return module.name
    return next(filter(_NAMED_PYTHON.fullmatch, process.stray_files), None)


def _words_of(process: Process, data: Ranges) -> tuple[Array, Array]:
    memory, nothing = process.memory, np.zeros(0, np.int64)
    pieces = [(start, memory.words(start, end - start)) for start, end in data]
    address = np.concatenate([nothing, *(start + memory.word_size * np.arange(len(words)) for start, words in pieces)])
    return address, np.concatenate([nothing, *(words for _, words in pieces)], dtype=np.int64)


def _build_in(process: Process, module: Module, trust_version: bool) -> Build | None:
    memory, data = process.memory, _variables(process, module)
    address, words = _words_of(process, data)
    metatype, free_threaded = _ready_metatype(process, address, words)
    if metatype is None and not trust_version:
        return None
    found = (_VERSION.search(memory.read_some(start, end - start)) for start, end in data)
    match = next(filter(None, found), None)
    if match is None:
        return None if metatype is None else Build(module, data, address, words, None, metatype, free_threaded)
    return Build(module, data, address, words, b".".join(match.groups()).decode(), metatype, free_threaded)


def _variables(process: Process, module: Module) -> Ranges:
    """The module's writable memory, with the zero-filled part that follows its file."""
    regions, rows = process.regions, process.footprint.regions
    end = module.base + module.size
    near = np.flatnonzero((rows.end > module.base) & (rows.start <= end))
    writable = near[["w" in (perms or "w") for perms in regions["perms"].to_numpy()[near]]]
    ranges = Ranges.of(rows.start[writable], rows.end[writable]) & Ranges.span(module.base, module.size + _MOST_BSS)
    stored = ranges & process.memory.stored
    return stored[np.cumsum(stored.end - stored.start) <= _MOST_DATA]


def _metatypes(process: Process, address: Array, words: Array, offsets: at.Offsets) -> Array:
    """`type` is the one object that is its own type, and is so from the start."""
    self_typed = address[words == address - offsets.ob_type] - offsets.ob_type
    return self_typed[process.memory.gather(self_typed + offsets.tp_itemsize) == _MEMBER_SIZE]


def _ready_metatype(process: Process, address: Array, words: Array) -> tuple[int | None, bool]:
    """And whether it is a free-threaded build's. Until the interpreter starts, it is not marked ready."""
    memory, wanted = process.memory, at.READY | at.IS_TYPE
    for offsets in _OFFSETS if memory.word_size == at.WORD and memory.byte_order == "<" else ():
        found = _metatypes(process, address, words, offsets)
        for metatype in found[memory.gather(found + offsets.tp_flags) & wanted == wanted].tolist():
            return metatype, offsets is not _OFFSETS[0]
    return None, False
