"""The holders and the leaks, from the one graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dumpscope.heap.allocator import AllocatorResult
from dumpscope.heap.blocks import AllHeaps
from dumpscope.heap.dumped import DumpedProcess, lone_graph
from dumpscope.heap.joining import build_graph
from dumpscope.heap.keepers import keeper_claims
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.objects import ObjectGraph, OverLimit
from dumpscope.heap.retention import Lost, Retention
from dumpscope.options import Options
from dumpscope.process.claims import PassResult
from dumpscope.process.dump import Process
from dumpscope.report.holders import Holder


@dataclass(eq=False)
class HoldersResult(PassResult[list[Holder] | None]):
    lost: dict[str, Lost | None] = field(default_factory=dict)  # by allocator


def join_heaps(
    process: Process, heaps: AllHeaps, runtimes: Sequence[Callable[[], ObjectGraph]], symbols: Symbols, options: Options
) -> PassResult[Retention | None] | None:
    if not (runtimes or heaps.heaps or isinstance(process, DumpedProcess)):
        return None
    try:
        if isinstance(process, DumpedProcess):
            graph = lone_graph(process, options.graph_limit)
        else:
            graph = build_graph(process, heaps, [build() for build in runtimes], symbols, options.graph_limit)
    except OverLimit:
        warning = (
            f"Holders and leaks were skipped: the heap has more than {options.graph_limit:,} objects and references. "
            "Raise the limit with `--graph-limit`."
        )
        return PassResult(None, warnings=[warning])
    return PassResult(Retention(process, heaps, graph, options))


def read_holders(retention: Retention, allocators: Mapping[str, AllocatorResult], is_divided: bool) -> HoldersResult:
    """Where other passes divide the blocks in use in the ledger, this one accounts for the rest of them."""
    return HoldersResult(
        retention.holders.listed,
        [keeper_claims(retention.keepers, retention.holders)] if is_divided else [],
        lost={key: retention.lost_in(result.heaps) for key, result in allocators.items() if result.heaps},
    )
