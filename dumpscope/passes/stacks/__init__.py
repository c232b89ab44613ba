"""Every thread's native and Python stack, and the cause of a crash."""

import importlib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from dumpscope.heap.blocks import Freed
from dumpscope.heap.dumped import DumpedProcess
from dumpscope.options import Options
from dumpscope.process.claims import PassResult
from dumpscope.process.dump import Process, Thread
from dumpscope.report.common import Gap
from dumpscope.report.stacks import Crash, Frame, ThreadReport, Trust
from dumpscope.runtimes.cpython.threads import PythonThreads
from dumpscope.support.text import counted

NAMES_IN_A_WARNING = 4


class Stacks(NamedTuple):
    threads: list[ThreadReport]
    crash: Crash | None
    interrupted: dict[int, list[Thread]]  # by thread id: the registers beneath each of its signal handlers
    stack_pointers: dict[int, list[int]]  # likewise: of each frame that is not inlined

    def frames_with_extents(self) -> Iterator[tuple[Frame, int, int]]:
        """Each frame that is no guess, with where its part of the stack starts and ends."""
        for thread in self.threads:
            real = [frame for frame in thread.frames if not frame.inlined]
            extents = pairwise(self.stack_pointers.get(thread.id, ()))
            for (frame, caller), (start, end) in zip(pairwise(real), extents, strict=False):
                if caller.trust == Trust.CFI:
                    yield frame, start, end


def load_unwinder() -> None:
    importlib.import_module("dumpscope.passes.stacks.threads")


def read_stacks(process: Process, freed: Freed, python: PythonThreads | None, options: Options) -> PassResult[Stacks]:
    if isinstance(process, DumpedProcess):
        return PassResult(Stacks(process.stacks, process.crash, {}, {}))
    if not (process.threads or process.crash):
        return PassResult(Stacks([], None, {}, {}))
    # Imported here, so that inputs with no threads do not pay for it.
    from dumpscope.passes.stacks.python import add_python
    from dumpscope.passes.stacks.threads import interrupted_contexts, read_threads

    threads, walks, crash = read_threads(process, options.binaries, freed)
    interrupted, stack_pointers = {}, {}
    for thread, walk in zip(threads, walks, strict=True):
        interrupted[thread.id] = interrupted_contexts(process, thread.id, walk)
        stack_pointers[thread.id] = [state.sp for state in walk.frames]
        if python and python.by_id:
            add_python(thread, stack_pointers[thread.id], python)
    _mark_equal_stacks(threads, crash)
    blamed = _blamed_frames(threads, crash)
    # Any host has its own builds at the recorded paths. That matters only where it costs a crash its names.
    wanted = {module.name for module in process.modules} if options.binaries.folder else {f.module for f in blamed}
    mismatched = sorted(name for name in options.binaries.mismatched if name in wanted)
    return PassResult(
        Stacks(threads, crash, interrupted, stack_pointers),
        warnings=[_mismatch_warning(mismatched)] if mismatched else [],
        gaps=stack_gaps(process, blamed),
    )


def _mark_equal_stacks(threads: list[ThreadReport], crash: Crash | None) -> None:
    first: dict[tuple[object, ...], int] = {}
    for thread in threads:
        if thread.frames and not thread.holds_gil and not (crash and crash.thread == thread.id):
            native = [(frame.address, frame.recursion and frame.recursion.times) for frame in thread.frames]
            python = [(frame.file, frame.function, frame.line) for frame in thread.python_frames or ()]
            earlier = first.setdefault((*native, *python), thread.id)
            thread.same_stack_as = earlier if earlier != thread.id else None


def _mismatch_warning(names: list[str]) -> str:
    rest = names[NAMES_IN_A_WARNING:]
    listed = ", ".join(names[:NAMES_IN_A_WARNING]) + (f" and {counted(len(rest), 'more module')}" if rest else "")
    return f"The files found for {listed} are other builds (their ids do not match the dump's), so they were not used."


def _blamed_frames(threads: list[ThreadReport], crash: Crash | None) -> list[Frame]:
    crashed = [thread for thread in threads if crash and not crash.sent_from_outside and thread.id == crash.thread]
    return [frame for thread in crashed for frame in thread.frames[(crash.frame if crash else 0) :][:4]]


def stack_gaps(process: Process, frames: list[Frame]) -> list[Gap]:
    if not any(frame.module and (frame.trust == Trust.SCAN or not frame.function) for frame in frames):
        return []
    files = (
        "programs, libraries and debug files"
        if process.os == "linux"
        else "binaries, and PDBs or Breakpad `.sym` files,"
    )
    return [Gap("An exact stack with function names.", f"Put that machine's {files} in a folder: `--binaries DIR`.")]
