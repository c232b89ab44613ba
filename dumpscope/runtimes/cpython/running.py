"""The parts of an interpreter that can be found without walking a heap. Each is found on first use."""

from functools import cached_property

from dumpscope.binary.files import Binaries
from dumpscope.process.dump import Process
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.detect import Build, find_build, is_pypy
from dumpscope.runtimes.cpython.frames import Stack, read_stacks
from dumpscope.runtimes.cpython.interpreter import Interpreter, find_interpreter
from dumpscope.runtimes.cpython.origins import Origins
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.types import Types, find_types
from dumpscope.support.ranges import Array


class Running:
    def __init__(self, process: Process, binaries: Binaries) -> None:
        self.process, self._binaries = process, binaries

    @cached_property
    def build(self) -> Build | None:
        return find_build(self.process) if self.process.memory and not is_pypy(self.process) else None

    @cached_property
    def reader(self) -> Reader | None:
        if self.build is None or _why_unsupported(self.process, self.build):
            return None
        return Reader(self.process.memory, self.build.layouts[self.build.minor or 0])

    @property
    def warnings(self) -> list[str]:
        reason = self.build and _why_unsupported(self.process, self.build)
        return [f"Python's objects and stacks are not read: {reason}."] if reason else []

    @cached_property
    def interpreter(self) -> Interpreter | None:
        return find_interpreter(self.reader, self.build) if self.reader and self.build else None

    @cached_property
    def stacks(self) -> list[Stack]:
        assert self.reader and self.interpreter
        return read_stacks(self.process, self.reader, self.interpreter.thread_states)

    @cached_property
    def types(self) -> Types:
        assert self.reader and self.build and self.interpreter
        return find_types(self.process, self._binaries, self.reader, self.build, self.interpreter.modules)

    @cached_property
    def origins(self) -> Origins:
        assert self.reader and self.interpreter
        return Origins(self.reader, self.interpreter.modules)

    @cached_property
    def type_kinds(self) -> Array:
        return self.origins.type_kinds(self.types)


def _why_unsupported(process: Process, build: Build) -> str | None:
    layout = build.layouts.get(build.minor or 0)
    if build.version is None:
        return "the dump does not say which version of Python this is"
    if layout is None:
        known = f"{'free-threaded ' * build.free_threaded}CPython 3.{min(build.layouts)} to 3.{max(build.layouts)}"
        return f"dumpscope knows {known}, and this is {build.version}"
    if process.memory.word_size != at.WORD or process.memory.byte_order != "<":
        return "only 64-bit little-endian builds are supported"
    if build.metatype is None or process.memory.word(build.metatype + layout.at.tp_basicsize) != layout.type_size:
        return f"this build of {build.version} does not lay out its objects in the usual way, or the dump is damaged"
    return None
