"""The pass, top to bottom. Each step keeps what those before it found."""

from functools import partial

from dumpscope.heap.blocks import AllHeaps
from dumpscope.process.claims import Claims
from dumpscope.process.footprint import Footprint
from dumpscope.process.gaps import holds_heaps
from dumpscope.report.cpython import CPythonHeap, Generations
from dumpscope.runtimes.cpython import CPythonResult
from dumpscope.runtimes.cpython.collector import is_enabled
from dumpscope.runtimes.cpython.detect import Build
from dumpscope.runtimes.cpython.graph import build_graph
from dumpscope.runtimes.cpython.heap import Heap, read_heap
from dumpscope.runtimes.cpython.interpreter import Interpreter
from dumpscope.runtimes.cpython.occupancy import arena_claims, describe_arenas, sparse_arenas
from dumpscope.runtimes.cpython.program import main_program
from dumpscope.runtimes.cpython.pymalloc import Arenas, find_arenas
from dumpscope.runtimes.cpython.running import Running
from dumpscope.runtimes.cpython.summary import summarize_objects
from dumpscope.support.ranges import Ranges
from dumpscope.support.text import counted

_ESSENTIAL_TYPES = {"dict", "function", "int", "list", "module", "str", "tuple", "type"}


def walk(running: Running, build: Build, heaps: AllHeaps) -> CPythonResult:
    summary = CPythonHeap(version=build.version, free_threaded=build.free_threaded)
    result = CPythonResult(summary)
    process, reader = running.process, running.reader
    if reader is None:
        result.warnings += running.warnings
        return result
    arenas = find_arenas(reader, build)
    interpreter = running.interpreter
    if interpreter is None and not holds_heaps(process):  # the report already says how to take a full dump
        return result
    heap, objects = None, None
    if interpreter is not None:
        result.program = main_program(reader, interpreter.modules)
        stacks, types = running.stacks, running.types
        if set(types.names) >= _ESSENTIAL_TYPES:
            heap = read_heap(process, reader, build, interpreter, types, arenas, heaps.blocks, stacks)
            objects = _add_objects(summary, heap, arenas, heaps, process.footprint)
            summary.collector_enabled = is_enabled(reader, build, interpreter, heap.generations)
            result.type_names = heap.type_names
            result.graph = partial(build_graph, heap, running, _extent(heap, arenas, heaps), build.state)
    if len(arenas.ranges):
        describe_arenas(summary, arenas, reader.layout)
        if not len(arenas.unread):
            summary.sparse_arenas = sparse_arenas(arenas, reader.layout, process.footprint, heap)
    result.claims = arena_claims(arenas, reader.layout, objects)
    result.warnings += _warnings(arenas, interpreter, heap)
    return result


def _extent(heap: Heap, arenas: Arenas, heaps: AllHeaps) -> Ranges:
    """The arenas, and the blocks that were found in no walked heap."""
    known, start = Ranges.union([arenas.ranges, heaps.extent]), heap.blocks.start
    rows = known.rows_outside(start)
    return Ranges.union([arenas.ranges - arenas.unread, Ranges(start[rows], start[rows] + heap.blocks.size[rows])])


def _add_objects(summary: CPythonHeap, heap: Heap, arenas: Arenas, heaps: AllHeaps, footprint: Footprint) -> Claims:
    summary.types, summary.arrays, claims = summarize_objects(heap, arenas, heaps, footprint)
    if heap.generations:
        summary.generations = Generations(*(generation.length for generation in heap.generations))
    return claims


def _warnings(arenas: Arenas, interpreter: Interpreter | None, heap: Heap | None) -> list[str]:
    warnings = []
    if interpreter is None or heap is None:
        missing = "state" if interpreter is None else "types"
        return [f"Python's objects are not counted: the interpreter's {missing} could not be read from this dump."]
    if lost := len(arenas.unread) + heap.broken_pools:
        warnings.append(
            f"Python's counts are too low: {counted(lost, 'pymalloc pool')} could not be read, "
            "being damaged or missing from the dump."
        )
    if heap.reader.layout.is_free_threaded:
        if heap.follows_references:
            warnings.append("mimalloc's heap was not read whole, so Python's counts may be too low.")
    elif not len(arenas.ranges):
        source = "by following references, which can miss some" if heap.follows_references else "among malloc's blocks"
        warnings.append(f"No pymalloc arenas were found (is PYTHONMALLOC set?). Python's objects were found {source}.")
    if interpreter.is_debug_build:
        warnings.append("This is a debug build of Python. Sizes include the padding that its allocator adds.")
    if interpreter.has_siblings:
        warnings.append("The process has several Python interpreters. Those with a heap of their own are not counted.")
    return warnings
