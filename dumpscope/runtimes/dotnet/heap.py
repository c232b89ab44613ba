"""The pass, top to bottom: find the collector, walk its heap, read the handles, name the types."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dumpscope.options import Options
from dumpscope.process.claims import RegionOwner
from dumpscope.process.dump import Process
from dumpscope.report.common import Gap, Tally
from dumpscope.report.dotnet import GENERATION_NAMES, DotnetHeap, Generation
from dumpscope.report.regions import Kind, has_permission, region_ranges
from dumpscope.runtimes.dotnet import DotnetResult
from dumpscope.runtimes.dotnet.claims import heap_claims
from dumpscope.runtimes.dotnet.dac_vars import find_by_dac_vars
from dumpscope.runtimes.dotnet.graph import build_graph
from dumpscope.runtimes.dotnet.handles import ASYNC_PINNED, PINNED, Handles, read_handles
from dumpscope.runtimes.dotnet.invariants import find_by_invariants
from dumpscope.runtimes.dotnet.names import TypeNames
from dumpscope.runtimes.dotnet.pins import find_pins
from dumpscope.runtimes.dotnet.runtime import Runtime
from dumpscope.runtimes.dotnet.segments import FLAG_FROZEN, FROZEN, GEN0, Collector, HeapMap, map_heap
from dumpscope.runtimes.dotnet.summary import Census
from dumpscope.runtimes.dotnet.threads import ranges_on_stacks
from dumpscope.runtimes.dotnet.type_system import TypeSystem
from dumpscope.runtimes.dotnet.walk import Walk, walk_heap
from dumpscope.support.log import log
from dumpscope.support.ranges import Ranges, hex_address
from dumpscope.support.text import KIB, size

MIN_CAPTURED_SHARE = 0.5  # of the heap's spans that must be walked for totals by type to mean something
CONTEXT_SLACK = 64 * KIB  # a thread that is stopped while it clears its next allocation context leaves this unreadable
NAMES_SHOWN = 5


def read_heap(process: Process, runtime: Runtime, options: Options) -> DotnetResult | None:
    memory = process.memory
    collector = _find_collector(process, runtime)
    if collector is None:
        return _no_heap(process, runtime) if runtime.certain else None
    layout = map_heap(memory, collector)
    starts, ends, generations = np.array(layout.spans, np.int64).reshape(-1, 3).T.copy()
    spans = Ranges(starts, ends)
    on_stacks = partial(ranges_on_stacks, process, spans)
    walk = walk_heap(memory, layout.spans, on_stacks).without_markers(layout.generation_starts, 3 * memory.word_size)
    handles = read_handles(memory, outside=spans)
    string = next((table for table in walk.tables if table.is_string), None)
    names = TypeNames(string and TypeSystem(process, options.binaries, string, walk.tables))
    pins = find_pins(memory, walk, handles, spans, generations) if handles else None
    census = Census(spans, generations, walk, [names.of(table) for table in walk.tables], pins)

    heap = _summarize(collector, layout, census, handles)
    heap.version = runtime.version or _library_version(names)
    result = DotnetResult(heap, heap_claims(census, layout.unused), [_owner(process, layout)])
    result.warnings = list(_warnings(process, runtime, collector, layout, census))
    result.gaps = list(_gaps(process, layout, walk, names))
    if handles and walk.unread.total <= CONTEXT_SLACK and not layout.incomplete and not collector.collecting:
        result.graph = partial(build_graph, process, walk, handles, names, options.graph_limit)
    return result


def _find_collector(process: Process, runtime: Runtime) -> Collector | None:
    data = runtime.data(process)
    collector = None if runtime.is_framework else find_by_dac_vars(process.memory, data)
    if collector or not runtime.certain:
        return collector
    log.debug(".NET: no block of GcDacVars leads to a sound heap, so the heap is sought by its shape")
    return find_by_invariants(process.memory, data, region_ranges(process.regions).start)


def _summarize(collector: Collector, layout: HeapMap, census: Census, handles: Handles | None) -> DotnetHeap:
    keys = list(GENERATION_NAMES)[: len(collector.heaps[0].first_segments)]
    generations = {key: Generation() if n in layout.incomplete else census.generation(n) for n, key in enumerate(keys)}
    heap = DotnetHeap(
        server=collector.server,
        heap_count=len(collector.heaps),
        layout="regions" if collector.uses_regions else "segments",
        found_by=collector.found_by,
        collecting=collector.collecting,
        generations=generations,
        unused_bytes=None if layout.incomplete else layout.unused.total,
        frozen_bytes=census.spans_of(FROZEN).total,
        pinned_handles=len(handles.targets(PINNED, ASYNC_PINNED)) if handles else None,
        handles=handles.counts() if handles else None,
        segment_count=int((census.span_generation != FROZEN).sum()),
        segments=census.strips(),
    )
    if census.walk.unread.total < (1 - MIN_CAPTURED_SHARE) * census.spans.total:
        heap.free = Tally(len(census.walk.free), census.walk.free.total)
        heap.types, heap.pinned = census.types(), census.pinned_types()
    return heap


def _library_version(names: TypeNames) -> str | None:
    """A self-contained program has no version in its paths. From .NET 5 the core library's is the runtime's."""
    metadata = names.types.metadata(names.types.string.module) if names.types else None
    version = metadata.version if metadata else None
    return f"{version[0]}.{version[1]}" if version and version[0] >= 5 else None


def _owner(process: Process, layout: HeapMap) -> RegionOwner:
    own = [segment for segment in layout.segments if not segment.flags & FLAG_FROZEN]
    heap = Ranges.union([layout.unused, Ranges.of([each.mem for each in own], [each.committed for each in own])])
    rows = region_ranges(process.regions)
    mostly_heap = heap.overlap(rows.start, rows.end) > (rows.end - rows.start) // 2
    return RegionOwner(mostly_heap & has_permission(process.regions, "w"), Kind.HEAP, ".NET heap")


def _capture_command(process: Process) -> str:
    return "`procdump -ma PID`" if process.os == "windows" else "`dotnet-dump collect --type Full -p PID`"


def _no_heap(process: Process, runtime: Runtime) -> DotnetResult:
    warning = (
        "The process runs .NET, but its heap was not found: the dump leaves it out, or the runtime is of an unknown "
        f"kind. {_capture_command(process)} writes a dump with the heap."
    )
    return DotnetResult(DotnetHeap(runtime.version), warnings=[warning], gaps=[_heap_gap(process)])


def _heap_gap(process: Process) -> Gap:
    return Gap("All of the .NET heap", f"Write a full dump with {_capture_command(process)}.")


def _warnings(
    process: Process, runtime: Runtime, collector: Collector, layout: HeapMap, census: Census
) -> Iterator[str]:
    walk = census.walk
    again = f"Take another dump with {_capture_command(process)}."
    if collector.collecting:
        yield f"The dump was taken during a .NET collection, so objects and free blocks may be miscounted. {again}"
    if (walk.unread - census.spans_of(GEN0)).total or walk.unread.total > CONTEXT_SLACK:
        stop = int(walk.unread.start[0])
        cause = "the dump does not hold it" if process.memory.word(stop) is None else "no valid object is there"
        yield (
            f"{size(walk.unread.total)} of the .NET heap was not read, so counts are lower bounds. "
            f"The walk first stopped at {hex_address(stop)}: {cause}. {again}"
        )
    if unsure := [key for number, key in enumerate(GENERATION_NAMES) if number in layout.incomplete]:
        yield f"The extent of {', '.join(unsure)} in the .NET heap is unknown, so counts are lower bounds. {again}"
    if runtime.is_framework:
        yield "The .NET Framework heap was found by its shape alone. No real Framework dump has tested that method."
    elif collector.found_by == "invariants":
        yield "This .NET runtime's own description of its heap was not found, so the heap was found by its shape."


def _gaps(process: Process, layout: HeapMap, walk: Walk, names: TypeNames) -> Iterator[Gap]:
    if walk.unread.total > CONTEXT_SLACK or layout.incomplete:
        yield _heap_gap(process)
    if names.types and (missing := sorted(names.types.assemblies.missing)):
        more = f" and {len(missing) - NAMES_SHOWN} more" if len(missing) > NAMES_SHOWN else ""
        yield Gap(
            f"Names of the .NET types in {', '.join(missing[:NAMES_SHOWN])}{more}",
            f"Pass `--binaries DIR` with the same build of those files, or use {_capture_command(process)}.",
        )
