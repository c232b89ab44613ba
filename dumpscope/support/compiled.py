"""Sequential loops over arrays: plain Python for small inputs, compiled by numba for large ones."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import mmap
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, get_type_hints

import numpy as np

from dumpscope.support import first_compile, loop_cache, machine_code
from dumpscope.support.room import has_room
from dumpscope.support.text import MIB

# Below this many interpreted steps of a typical loop, an analysis is over before the first compiling would be.
COMPILE_ABOVE_STEPS = 300_000
FEWER_ONCE_COMPILING = 10  # times fewer steps are enough after that: a large dump has many such loops
FEWER_FROM_THE_CACHE = 15  # and so many times fewer repay loading what an earlier run compiled
ALWAYS = sys.maxsize  # as a loop's steps: compile it, whatever its input
# Address space that numba and its LLVM need beside ours. With less, LLVM ends the process and cannot be caught.
ROOM_FOR_NUMBA = 640 * MIB
ROOM_FOR_A_LOOP = 8 * MIB  # LLVM also ends the process where it has no memory to load a loop into
CONSTANTS = (int, float, bytes, tuple, np.generic, np.ndarray)  # numba takes their values when it compiles

_loading = threading.Lock()
_met_large_work, _lacks_numba = threading.Event(), threading.Event()


class HotLoop:
    """Decorates a function that only does arithmetic on integers and indexes one-dimensional arrays. It allocates none.

    Start it with `run`. It may call other hot loops by their bare names. Interpreted, it sees each array as a
    memoryview, whose items are Python integers. Compiled, nothing checks its indexes: it must check them itself.
    `run` takes every argument, with no defaults, and integers must fit in an int64. The annotation gives the result:
    None, a bool, an int, or a tuple of so many ints.
    """

    is_tight = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._loaded: dict[Hashable, machine_code.Loaded] = {}  # by the arguments' types
        self._not_in_cache: set[Hashable] = set()

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def run(self, steps: int, *arguments: Any) -> Any:
        """`steps` is a rough bound on the work, which decides whether compiling pays."""
        may_compile = compiles(steps)
        if may_compile or _loading_pays(steps):
            words: list[int] = []
            kinds = machine_code.flattened(arguments, words)
            if loaded := self._loaded.get(kinds) or self._load(arguments, kinds, len(words), may_compile):
                return loaded(words)
        return self._interpreted(*map(_as_memoryviews, arguments))

    def _load(
        self, arguments: tuple[Any, ...], kinds: Hashable, word_count: int, may_compile: bool
    ) -> machine_code.Loaded | None:
        with _loading:
            if kinds in self._loaded:  # another thread came first
                return self._loaded[kinds]
            if kinds in self._not_in_cache and not may_compile:
                return None
            settings = sorted((key, os.environ[key]) for key in os.environ if key.startswith("NUMBA_"))
            compiler = _source_digest(sys.modules[__name__]), _source_digest(machine_code), machine_code.target()
            made_of = self._fingerprint, kinds, compiler, settings
            name = f"{self.function.__name__}-{_digest(made_of)}"
            if (code := loop_cache.read(name)) is None:
                if not (may_compile and _load_numba()):
                    self._not_in_cache.add(kinds)
                    return None
                first_compile.announce()
                function = self._linked_to(lambda callee: callee._compiled)
                code = machine_code.compile_loop(name, function, arguments, self._returned, self.is_tight)
                loop_cache.write(name, code)
            if not has_room(ROOM_FOR_A_LOOP):
                raise MemoryError
            self._loaded[kinds] = machine_code.Loaded(name, code, word_count, self._returned)
            return self._loaded[kinds]

    @cached_property
    def _returned(self) -> Any:
        return get_type_hints(self.function).get("return", int)

    @cached_property
    def _interpreted(self) -> Callable[..., Any]:
        return self._linked_to(lambda callee: callee._interpreted)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        """The form that other loops call."""
        import numba

        function = self._linked_to(lambda callee: callee._compiled)
        # A call would pass seven words for each array.
        compiled: Callable[..., Any] = numba.njit(
            function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
        )
        return compiled

    @cached_property
    def _fingerprint(self) -> str:
        """Of all that is compiled into the loop: its file, and other files' loops, constants and named tuples."""
        code, names = self.function.__code__, self.function.__globals__
        used = [names[name] for name in code.co_names if name in names]
        modules = [vars(each) for each in used if isinstance(each, types.ModuleType)]
        used += [module[name] for module in modules for name in code.co_names if name in module]
        parts = [
            self.function.__qualname__,
            _source_digest(sys.modules[self.function.__module__]),
            (code.co_code, code.co_consts, code.co_names),  # an upgrade may have replaced the file since it was read
            self.function.__defaults__,
            [each._fingerprint for each in used if isinstance(each, HotLoop)],
            [np.asarray(each).tolist() for each in used if isinstance(each, CONSTANTS)],
            [each._fields for each in names.values() if isinstance(each, type) and hasattr(each, "_fields")],
        ]
        return _digest(parts)

    def _linked_to(self, form: Callable[[HotLoop], Callable[..., Any]]) -> Callable[..., Any]:
        """A copy of the function that calls the given form of other hot loops."""
        code, names = self.function.__code__, dict(self.function.__globals__)
        names.update({name: form(names[name]) for name in code.co_names if isinstance(names.get(name), HotLoop)})
        return types.FunctionType(code, names, argdefs=self.function.__defaults__)


class TightLoop(HotLoop):
    """One in which no index is ever negative, whatever the dump, nor in the loops that it calls.

    Compiled, it leaves out Python's counting from the end, which can be a third of such a loop's time.
    """

    is_tight = True


hot_loop, tight_loop = HotLoop, TightLoop


def compiles(steps: int) -> bool:
    """Whether a loop of that many steps is to be compiled. After the first yes, far smaller ones are too."""
    threshold = COMPILE_ABOVE_STEPS // FEWER_ONCE_COMPILING if _met_large_work.is_set() else COMPILE_ABOVE_STEPS
    if steps > threshold and _can_run_machine_code() and not _lacks_numba.is_set():
        _met_large_work.set()
        return True
    return False


def is_compiling() -> bool:
    """For work that numpy does well enough, and that is worth a loop only where others are compiled too."""
    return _met_large_work.is_set() and compiles(ALWAYS)


def _loading_pays(steps: int) -> bool:
    return steps > COMPILE_ABOVE_STEPS // FEWER_FROM_THE_CACHE and loop_cache.exists() and _can_run_machine_code()


def _can_run_machine_code() -> bool:
    return os.environ.get("NUMBA_DISABLE_JIT", "0") == "0" and _load_llvm()


@cache
def _load_llvm() -> bool:
    """Not where it is not installed, does not load, or would leave numba no room."""
    with suppress(ImportError, OSError, MemoryError):
        mmap.mmap(-1, ROOM_FOR_NUMBA).close()
        importlib.import_module("llvmlite.binding")
        return True
    return False


def _load_numba() -> bool:
    """Only a loop that is not in the cache needs it, so only then is it found to be missing or broken."""
    try:
        importlib.import_module("numba")
    except (ImportError, OSError, MemoryError):
        _lacks_numba.set()
    return not _lacks_numba.is_set()


@cache
def _source_digest(module: types.ModuleType) -> str:
    return _digest(inspect.getsource(module))


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _as_memoryviews(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not (value.flags.aligned or value.flags.c_contiguous):  # no memoryview can stand for that
            return value
        # numpy describes an unaligned array in a format that memoryview cannot index.
        return value.data if value.flags.aligned else value.view(np.uint8).data.cast(value.dtype.char)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_as_memoryviews, value))
    return value
