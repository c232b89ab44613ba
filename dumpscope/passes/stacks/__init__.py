from typing import NamedTuple

from dumpscope.model.claims import PassResult
from dumpscope.model.dump import Process
from dumpscope.model.ranges import hex_address
from dumpscope.model.stacks import Crash, Frame, ThreadReport
from dumpscope.passes.cpython import CPythonResult
from dumpscope.passes.glibc import GlibcResult
from dumpscope.passes.options import Options


class Stacks(NamedTuple):
    threads: list[ThreadReport]
    crash: Crash | None


def read_stacks(
    process: Process, glibc: GlibcResult | None, python: CPythonResult | None, options: Options
) -> PassResult[Stacks]:
    return PassResult(Stacks(_threads(process, python), process.crash))


def _threads(process: Process, python: CPythonResult | None) -> list[ThreadReport]:
    threads = []
    for thread in process.threads:
        report = ThreadReport(thread.id, thread.name)
        if thread.pc is not None:
            module = process.module_at(thread.pc)
            offset = hex_address(thread.pc - module.base) if module else None
            report.frames = [Frame(hex_address(thread.pc), module.name if module else None, offset, trust="context")]
        if python and python.frames:
            report.python_frames = python.frames.get(thread.id, [])
            report.holds_gil = python.gil_holder == thread.id
        threads.append(report)
    return threads
