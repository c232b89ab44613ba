"""A heap that its runtime wrote out as objects and references. There is no memory to scan, and nothing to join."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dumpscope.heap.blocks import narrowest
from dumpscope.heap.edges import Edges, Strength
from dumpscope.heap.graph import Graph, Placed
from dumpscope.heap.naming import Root
from dumpscope.heap.objects import ObjectGraph, OverLimit
from dumpscope.heap.reach import Starts, find_reach
from dumpscope.process.dump import Process
from dumpscope.process.memory import AddressSpace
from dumpscope.report.holders import RootKind
from dumpscope.report.stacks import ThreadReport
from dumpscope.support.columns import column, column_of
from dumpscope.support.parallel import computed, rows_where

CUT_OFF = "objects whose owners the file lacks"


@dataclass(eq=False, kw_only=True)
class DumpedProcess(Process):
    """Its summary and its ledger are in the `stated_*` fields."""

    objects: Callable[[], ObjectGraph]
    lacks_roots: bool = False  # so that what nothing refers to need not be garbage
    program: str | None = None
    stacks: list[ThreadReport] = field(default_factory=list)


def lone_graph(process: DumpedProcess, limit: int) -> Graph:
    """Each row is a node."""
    if not limit:
        raise OverLimit
    objects = process.objects()
    if objects.edges.steps > limit:
        raise OverLimit
    roots = [*objects.roots, _cut_off(objects)] if process.lacks_roots else objects.roots
    roots = [root for root in roots if len(root.targets)]
    count, edges = len(objects.blocks), _with_groups(objects.edges, [root for root in roots if not root.is_its_target])
    starts = Starts.of(roots, count)
    sizes = objects.blocks.size
    node = computed(lambda rows: np.arange(rows.start, rows.stop), count, np.int32)
    return Graph(
        AddressSpace(),
        objects.blocks,
        None,
        column_of([sizes], edges.nodes, narrowest(int(sizes.sum()))),
        column_of([objects.type, np.full(edges.nodes - count, len(objects.types.names))], edges.nodes, np.int32),
        [*objects.types.names, "root"],
        np.r_[objects.types.kind, 0].astype(np.uint8),
        len(objects.types.names),
        edges,
        roots,
        starts,
        find_reach(edges, starts),
        [Placed(replace(objects, edges=edges, partial=process.lacks_roots), node, 0)],
    )


def _cut_off(objects: ObjectGraph) -> Root:
    is_referred_to = column(len(objects.blocks), bool)
    is_referred_to[objects.edges.target] = True
    targets = rows_where(lambda rows: ~is_referred_to[rows], len(is_referred_to))
    return Root(RootKind.MISSING, Strength.LAST, targets, CUT_OFF)


def _with_groups(edges: Edges, groups: list[Root]) -> Edges:
    ends = len(edges.target) + np.cumsum([0, *(len(root.targets) for root in groups)])
    count = int(ends[-1])
    return Edges(
        column_of([edges.start, ends[1:]], len(edges.start) + len(groups), narrowest(count)),
        column_of([edges.target, *(root.targets for root in groups)], count, np.int32),
        column_of([edges.strength, np.full(count - len(edges.target), Strength.EXACT, np.uint8)], count, np.uint8),
    )
