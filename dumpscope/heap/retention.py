"""Who keeps what in the graph. Each part is computed on first use and kept."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import AllHeaps, Heap
from dumpscope.heap.dominators import DominatorTree, dominator_tree
from dumpscope.heap.graph import Graph
from dumpscope.heap.holders import Holders, find_holders
from dumpscope.heap.keepers import Keepers, find_keepers
from dumpscope.heap.leaks import group_leaks
from dumpscope.heap.paths import Paths
from dumpscope.heap.residency import NodeBytes, absent_bytes
from dumpscope.heap.roots import roots_are_complete
from dumpscope.options import Options
from dumpscope.process.dump import Process
from dumpscope.report.allocator import Leak
from dumpscope.report.common import Tally
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, Ranges, row_at


class Lost(NamedTuple):
    unreachable: Tally
    unreachable_footprint: int
    leaks: list[Leak]


class Retention:
    def __init__(self, process: Process, heaps: AllHeaps, graph: Graph, options: Options) -> None:
        self.process, self.heaps, self.graph, self.options = process, heaps, graph, options

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.graph)

    @cached_property
    def tree(self) -> DominatorTree:
        return dominator_tree(self.graph.edges, self.graph.reach, self.graph.starts, self.graph.size)

    @cached_property
    def holders(self) -> Holders:
        return find_holders(self.paths, self.tree, self.process, self._absent, self.options)

    @cached_property
    def keepers(self) -> Keepers:
        return find_keepers(self.paths, self.heaps)

    def lost_in(self, heaps: list[Heap]) -> Lost | None:
        """The blocks of these heaps that no root leads to. None where a missing part of the dump might."""
        if self._unreached is None:
            return None
        places = [self.heaps.heaps.index(heap) for heap in heaps]
        lost = self._unreached[np.isin(self.heaps.heap_of(self.graph.blocks.start[self._unreached]), places)]
        lost = lost[~np.isin(self.graph.blocks.start[lost], [start for heap in heaps for start in heap.own_blocks])]
        leaks = list(group_leaks(self.graph, lost, self.options.include_contents)) if len(lost) else []
        amount, absent = int(self.graph.size[lost].sum()), self._absent
        return Lost(Tally(len(lost), amount), amount - int(absent.bytes[row_at(lost, absent.node) >= 0].sum()), leaks)

    @cached_property
    def unreached_objects(self) -> Tally | None:
        """Of a heap dump."""
        sizes = self.graph.size[self.graph.reach.unreached()]
        lacks_roots = any(each.objects.partial for each in self.graph.runtimes)
        return None if lacks_roots else Tally(int(np.count_nonzero(sizes)), int(sizes.sum()))

    @cached_property
    def _absent(self) -> NodeBytes:
        return absent_bytes(self.graph, self.process.footprint)

    @cached_property
    def _unreached(self) -> Array | None:
        partial = [
            *(heap.partial for heap in self.heaps.heaps),
            *(each.objects.partial for each in self.graph.runtimes),
        ]
        if any(partial) or not roots_are_complete(self.process):
            return None
        number, is_native = self.graph.reach.number, self.graph.is_native
        nodes = rows_where(lambda rows: (number[rows] == 0) & is_native(rows), len(self.graph.blocks))
        runtimes_own = Ranges.union(each.objects.extent for each in self.graph.runtimes)
        return nodes[runtimes_own.index(self.graph.blocks.start[nodes]) < 0]
