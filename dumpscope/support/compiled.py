"""Sequential loops over arrays: plain Python for small inputs, compiled by numba for large ones."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import mmap
import os
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from dumpscope.support import first_compile
from dumpscope.support.text import MIB

# Loading numba and its cache takes about as long as this many interpreted steps of a typical loop.
COMPILE_ABOVE_STEPS = 300_000
ALWAYS = sys.maxsize  # as a loop's steps: compile it, whatever its input
# Address space that numba needs beside ours. With less, LLVM ends the process and cannot be caught.
ROOM_FOR_NUMBA = 640 * MIB
CONSTANTS = (int, float, bytes, tuple, np.generic, np.ndarray)  # numba takes their values when it compiles


class HotLoop:
    """Decorates a function that only does arithmetic on integers and indexes one-dimensional arrays. It allocates none.

    Start it with `run`. It may call other hot loops by their bare names. Interpreted, it sees each array as a
    memoryview, whose items are Python integers. Compiled, nothing checks its indexes: it must check them itself.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def run(self, steps: int, *arguments: Any) -> Any:
        """`steps` is a rough bound on the work, which decides whether compiling pays."""
        if not compiles(steps):
            return self._interpreted(*map(_as_memoryviews, arguments))
        try:
            return self._cached(*arguments)
        except (ArithmeticError, IndexError, MemoryError):  # all that a loop raises once it has started
            raise
        except Exception:  # the cache is damaged, or cannot be written
            self._cached = self._compiled
            with suppress(Exception):
                self._with_cache().recompile()  # which empties its index, so that the next run can fill it again
            return self._compiled(*arguments)

    @cached_property
    def _interpreted(self) -> Callable[..., Any]:
        return self._linked_to(lambda callee: callee._interpreted)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        return _numba().njit(nogil=True)(self._linked_to(lambda callee: callee._compiled))

    @cached_property
    def _cached(self) -> Callable[..., Any]:
        return self._with_cache()

    def _with_cache(self) -> Any:
        function = self._linked_to(lambda callee: callee._compiled)
        # The cache's files are named after this. numba itself looks only at the loop's own file, and it fails on an
        # earlier release's cache if that names a class now gone.
        function.__qualname__ += f"_{self._fingerprint}"
        # Without `_nrt=False`, each call between loops counts references to every array that it passes, atomically:
        # https://github.com/numba/numba/issues/2350
        return _numba().njit(cache=True, nogil=True, _nrt=False)(function)

    @cached_property
    def _fingerprint(self) -> str:
        """Of all that is compiled into the loop: its file, and other files' loops, constants and named tuples."""
        code, names = self.function.__code__, self.function.__globals__
        used = [names[name] for name in code.co_names if name in names]
        modules = [vars(each) for each in used if isinstance(each, types.ModuleType)]
        used += [module[name] for module in modules for name in code.co_names if name in module]
        parts = [
            inspect.getsource(sys.modules[self.function.__module__]),
            self.function.__defaults__,
            [each._fingerprint for each in used if isinstance(each, HotLoop)],
            [np.asarray(each).tolist() for each in used if isinstance(each, CONSTANTS)],
            [each._fields for each in names.values() if isinstance(each, type) and hasattr(each, "_fields")],
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def _linked_to(self, form: Callable[[HotLoop], Callable[..., Any]]) -> Callable[..., Any]:
        """A copy of the function that calls the given form of other hot loops."""
        code, names = self.function.__code__, dict(self.function.__globals__)
        names.update({name: form(names[name]) for name in code.co_names if isinstance(names.get(name), HotLoop)})
        return types.FunctionType(code, names, argdefs=self.function.__defaults__)


hot_loop = HotLoop


def compiles(steps: int) -> bool:
    threshold = COMPILE_ABOVE_STEPS // 10 if "numba" in sys.modules else COMPILE_ABOVE_STEPS
    return steps > threshold and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0" and _numba() is not None


def is_compiling() -> bool:
    """For work that numpy does well enough, and that is worth a loop only once numba's start-up has been paid for."""
    return "numba" in sys.modules and compiles(COMPILE_ABOVE_STEPS)


@cache
def _numba() -> Any:
    """None where it is not installed, does not load, or would not fit. The loops then run as plain Python."""
    with suppress(ImportError, OSError, MemoryError):
        mmap.mmap(-1, ROOM_FOR_NUMBA).close()
        numba = importlib.import_module("numba")
        first_compile.listen()
        return numba
    return None


def _as_memoryviews(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        # numpy describes an unaligned array in a format that memoryview cannot index.
        return value.data if value.flags.aligned else value.view(np.uint8).data.cast(value.dtype.char)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_as_memoryviews, value))
    return value
