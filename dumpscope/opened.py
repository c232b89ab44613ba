"""An open process. Each part is computed on first use and kept, and no part changes another."""

import heapq
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import msgspec

from dumpscope.allocators import ALLOCATORS
from dumpscope.heap.allocator import AllocatorResult
from dumpscope.heap.blocks import AllHeaps, Freed
from dumpscope.heap.dumped import DumpedProcess
from dumpscope.heap.holders import Holders
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.retention import Retention
from dumpscope.options import Options
from dumpscope.passes.address_space import free_address_space
from dumpscope.passes.classify import classify
from dumpscope.passes.commit import read_commit
from dumpscope.passes.cuda import read_cuda
from dumpscope.passes.cuda.mappings import driver_mappings
from dumpscope.passes.group.sharing import Sharing, read_sharing
from dumpscope.passes.holders import HoldersResult, join_heaps, read_holders
from dumpscope.passes.runner import PassRunner, with_owners
from dumpscope.passes.stacks import Stacks, load_unwinder, read_stacks, stack_gaps
from dumpscope.passes.unwalked import name_unwalked_heaps
from dumpscope.passes.windows_blocks import name_windows_blocks
from dumpscope.process.claims import Layer, PassResult
from dumpscope.process.dump import Process
from dumpscope.process.gaps import input_gaps, input_warnings
from dumpscope.process.sweep import build_ledger, mark_heaps
from dumpscope.report.commit import Commit
from dumpscope.report.common import Gap
from dumpscope.report.cuda import Cuda
from dumpscope.report.ledger import ledger_from_parts
from dumpscope.report.regions import REPORTED_COLUMNS
from dumpscope.report.report import FailedPart, Heaps, ModuleReport, ProcessReport
from dumpscope.report.stacks import Tasks, ThreadReport, Trust
from dumpscope.report.totals import BASES
from dumpscope.runtimes.cpython import CPythonResult, read_cpython
from dumpscope.runtimes.cpython.running import Running
from dumpscope.runtimes.cpython.threads import PythonThreads, read_python_threads
from dumpscope.runtimes.dotnet import DotnetResult, read_dotnet
from dumpscope.runtimes.dotnet.program import main_assembly
from dumpscope.support.parallel import meanwhile
from dumpscope.support.progress import Progress, silent
from dumpscope.support.ranges import hex_address
from dumpscope.support.text import MIB

LARGE_DUMP = 64 * MIB
MODULES_READ_AHEAD = 8


class OpenProcess:
    """A part is None where its subject is absent, or where reading it failed. `warnings` tells of the latter."""

    def __init__(self, process: Process, options: Options, progress: Progress = silent) -> None:
        process.regions = classify(process)
        self.process, self.options, self._run = process, options, PassRunner(progress, process.pid)
        self._running_python = Running(process, options.binaries)
        self._is_large = process.memory.stored.total >= LARGE_DUMP

    @cached_property
    def allocators(self) -> dict[str, AllocatorResult]:
        results = {each.key: self._run(each.subject, each.read, self.process, self.options) for each in ALLOCATORS}
        return {key: result for key, result in results.items() if result}

    @cached_property
    def heaps(self) -> AllHeaps:
        return AllHeaps([heap for result in self.allocators.values() for heap in result.heaps])

    @cached_property
    def unwalked(self) -> PassResult[None] | None:
        claims = [claim for result in self.allocators.values() for claim in result.claims]
        return self._run("other runtimes' heaps", name_unwalked_heaps, self.process, claims)

    @cached_property
    def cuda(self) -> PassResult[Cuda | None] | None:
        return self._run("GPU code", lambda: self._gpu_code)

    @cached_property
    def _gpu_code(self) -> PassResult[Cuda | None] | None:
        return read_cuda(self.process, self.heaps, self.options)

    @cached_property
    def python(self) -> CPythonResult | None:
        running = self._running_python
        with meanwhile(lambda: running.interpreter and running.types, self._is_large):
            heaps = self.heaps
        with meanwhile(self._read_names, self._is_large):
            return self._run("Python heap", read_cpython, running, heaps)

    @cached_property
    def dotnet(self) -> DotnetResult | None:
        return self._run(".NET heap", read_dotnet, self.process, self.options)

    @cached_property
    def joined(self) -> PassResult[Retention | None] | None:
        runtimes = [heap.graph for heap in (self.python, self.dotnet) if heap and heap.graph]
        # Roots are named after the heaps that they lie in. That needs the GPU driver's mappings, but not its code.
        process, of_driver = copy(self.process), PassResult(None, owners=driver_mappings(self.process.regions))
        process.regions = with_owners(process.regions, self._results_of_heaps(of_driver))
        return self._run("references", join_heaps, process, self.heaps, runtimes, self._symbols, self.options)

    @property
    def retention(self) -> Retention | None:
        return self.joined.summary if self.joined else None

    @cached_property
    def holders(self) -> HoldersResult | None:
        if (retention := self.retention) is None:
            return None
        if (named := self._run("holders", self._name_holders, retention)) is None:
            return None
        claims = [claim for result in self._results_of_heaps(self.cuda) for claim in result.claims if len(claim.ranges)]
        is_divided = any(claim.layer == Layer.TYPE for claim in claims)
        return self._run("leaks", read_holders, retention, self.allocators, is_divided) or HoldersResult(named.listed)

    @cached_property
    def python_threads(self) -> PythonThreads | None:
        return self._run("Python threads", read_python_threads, self._running_python, self.options.include_contents)

    @cached_property
    def stacks(self) -> PassResult[Stacks] | None:
        return self._read_stacks(self.heaps.freed)

    @cached_property
    def threads(self) -> list[ThreadReport]:
        return self._with_waits(self.stacks)

    @property
    def tasks(self) -> list[Tasks] | None:
        return (self.python_threads and self.python_threads.tasks) or None

    @cached_property
    def commit(self) -> PassResult[Commit | None] | None:
        return self._run("commit charge", read_commit, self.process, self.options)

    @cached_property
    def windows_blocks(self) -> PassResult[None] | None:
        return self._run("thread and process blocks", name_windows_blocks, self.process)

    @cached_property
    def sharing(self) -> Sharing | None:
        """For a process of a group."""
        results = self._results()
        claims = [claim for each in results for claim in each.claims]
        retention = self.retention if self.holders else None
        found = self._run(
            "shared pages", read_sharing, self.process, with_owners(self.process.regions, results), claims, retention
        )
        return found.summary if found else None

    @cached_property
    def report(self) -> ProcessReport:
        process, results, stacks, threads = self.process, self._results(), self.stacks, self.threads
        self._run.progress("Adding up", None)
        regions, claims = with_owners(process.regions, results), [claim for each in results for claim in each.claims]
        marked, heap_regions = mark_heaps(regions, process.footprint, claims)
        return ProcessReport(
            pid=process.pid,
            name=process.name,
            program=self._program(),
            cpu_seconds=process.cpu_seconds,
            parent_pid=process.parent_pid,
            os=process.os,
            arch=process.arch,
            totals=process.totals,
            ledger=build_ledger(regions, process.footprint, claims, process.stated_parts),
            crash=stacks.summary.crash if stacks else process.crash,
            heaps=self._heap_summaries(),
            holders=self.holders.summary if self.holders else None,
            cuda=self.cuda.summary if self.cuda else None,
            commit=self.commit.summary if self.commit else None,
            free_address_space=free_address_space(process),
            threads=threads,
            tasks=self.tasks,
            modules=[ModuleReport(m.name, m.path, hex_address(m.base), m.size, m.id) for m in process.modules],
            regions=marked[list(REPORTED_COLUMNS)],
            heap_regions=heap_regions or None,
        )

    def report_of_threads(self) -> PassResult[ProcessReport]:
        """It walks no heap but for a lock's name, and so cannot tell a crash in freed memory from any other."""
        process, stacks = self.process, self._read_stacks(Freed())
        report = ProcessReport(
            pid=process.pid,
            name=process.name,
            program=self.python_threads.program if self.python_threads else None,
            parent_pid=process.parent_pid,
            os=process.os,
            arch=process.arch,
            crash=stacks.summary.crash if stacks else process.crash,
            threads=self._with_waits(stacks),
            tasks=self.tasks,
            regions=process.regions[:0],
        )
        of_passes = [*self._running_python.warnings, *(stacks.warnings if stacks else ())]
        warnings = [*input_warnings(process), *of_passes, *self._run.warnings]
        guesses = [frame for thread in report.threads for frame in thread.frames if frame.trust == Trust.SCAN]
        return PassResult(report, warnings=warnings, gaps=(stacks and stacks.gaps) or stack_gaps(process, guesses))

    def report_of_alike(self, other: Process) -> ProcessReport:
        """Where both are bare, the passes would find the same nothing, a thousand times over for one listing."""
        totals = other.totals
        basis = next((basis for basis in BASES if getattr(totals, basis) is not None), None)
        ledger = ledger_from_parts(basis, getattr(totals, basis), other.stated_parts.get(basis, [])) if basis else None
        return msgspec.structs.replace(
            self.report, pid=other.pid, name=other.name, parent_pid=other.parent_pid, totals=totals, ledger=ledger
        )

    @property
    def warnings(self) -> list[str]:
        of_passes = [text for result in self._results() for text in result.warnings]
        return [*input_warnings(self.process), *of_passes, *self._run.warnings]

    @property
    def failed_parts(self) -> list[FailedPart]:
        """Of the parts that have been asked for."""
        return self._run.failed

    @property
    def gaps(self) -> list[Gap]:
        return [*input_gaps(self.process), *(gap for result in self._results() for gap in result.gaps)]

    @cached_property
    def _symbols(self) -> Symbols:
        return Symbols(self.process, self.options.binaries)

    def _read_names(self) -> None:
        """Those that the graph of a Python process will need. Few modules are opened: each takes a file descriptor."""
        if self._running_python.interpreter:
            _ = self._running_python.type_kinds
            modules = self.process.modules if self.process.os == "linux" else []
            for module in heapq.nlargest(MODULES_READ_AHEAD, modules, lambda module: module.size):
                self._symbols.globals_of(module)

    def _name_holders(self, retention: Retention) -> Holders:
        """That keeps only one core busy, so later passes get a head start on another.

        Only one thread can run our own Python at a time. The tree is made by compiled loops, so imports go beside it.
        The holders are named in Python, so scans go beside them.
        """

        def load() -> None:
            self.options.prepare()
            load_unwinder()

        def scan() -> object:
            return self._gpu_code, self.process.memory.zero_pages, self.python and retention.keepers

        with meanwhile(load, self._is_large):
            _ = retention.tree
        with meanwhile(scan, self._is_large):
            return retention.holders

    def _read_stacks(self, freed: Freed) -> PassResult[Stacks] | None:
        return self._run("stacks", read_stacks, self.process, freed, self.python_threads, self.options)

    def _with_waits(self, stacks: PassResult[Stacks] | None) -> list[ThreadReport]:
        if stacks is None:
            return [ThreadReport(thread.id, thread.name) for thread in self.process.threads]
        threads, waits = stacks.summary.threads, None
        if threads and self.process.os in ("linux", "android"):
            from dumpscope.passes.waits import read_waits

            parts = stacks.summary, self.python_threads, self.options.binaries
            waits = self._run("locks", read_waits, self.process, *parts, lambda: self.retention)
        return [msgspec.structs.replace(each, waits_for=(waits or {}).get(each.id)) for each in threads]

    def _results_of_heaps(self, cuda: PassResult[Any] | None) -> list[PassResult[Any]]:
        return list(filter(None, [*self.allocators.values(), self.unwalked, cuda, self.python, self.dotnet]))

    def _results(self) -> list[PassResult[Any]]:
        """Where two claim the same bytes, the earlier wins."""
        later: list[PassResult[Any] | None] = [self.joined, self.holders, self.stacks, self.commit, self.windows_blocks]
        return [*self._results_of_heaps(self.cuda), *filter(None, later)]

    def _program(self) -> str | None:
        if isinstance(self.process, DumpedProcess):
            return self.process.program
        return self.python.program if self.python else main_assembly(self.process)

    def _heap_summaries(self) -> Heaps:
        found = {key: summary for key, summary in self._summaries() if summary}
        own_keys = {key: found.pop(key) for key in Heaps.__struct_fields__ if key in found}
        return msgspec.structs.replace(self.process.stated_heaps, **own_keys, others=found or None)

    def _summaries(self) -> Iterator[tuple[str, Any]]:
        type_names = self.python.type_names if self.python else None
        for key, result in self.allocators.items():
            summary = result.summary_with_types(type_names) if type_names else result.summary
            lost = self.holders.lost.get(key) if self.holders else None
            yield key, msgspec.structs.replace(summary, **lost._asdict()) if summary and lost else summary
        yield "cpython", self.python and self.python.summary
        yield "dotnet", self.dotnet and self.dotnet.summary
        for key in ("jvm", "v8"):
            if (stated := getattr(self.process.stated_heaps, key)) and self.holders and self.retention:
                yield key, msgspec.structs.replace(stated, unreachable=self.retention.unreached_objects)
