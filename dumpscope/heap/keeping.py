"""Shows each runtime what one holder keeps, so that it can say why that piles up."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.edges import Strength
from dumpscope.heap.graph import Placed
from dumpscope.heap.groups import Groups
from dumpscope.heap.naming import TypeKind
from dumpscope.heap.objects import Kept
from dumpscope.heap.paths import Path, Paths
from dumpscope.report.holders import Reason
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array


class Keeping:
    """A holder may keep most of a heap, and a reason is about a few types. So nothing here lists all that it keeps."""

    def __init__(self, paths: Paths, tree: DominatorTree, groups: Groups, group_of: Array, holder: int) -> None:
        self.graph, self.reach, self.tree, self.group_of = paths.graph, paths.reach, tree, group_of
        self.is_own = groups.holder == holder  # by group
        self.bytes, typed = int(groups.bytes[self.is_own].sum()), self.is_own & (groups.level > 0)
        self.counts = np.bincount(groups.type[typed], groups.objects[typed], len(self.graph.type_names)).astype(int)

    def reasons(self, path: Path) -> Iterator[Reason]:
        graph, tree, hops = self.graph, self.tree, list(filter(None, path.hops))
        heavy = rows_where(lambda rows: tree.retained[rows] >= -(-self.bytes // 2), len(tree.node))
        heavy = np.sort(tree.node[heavy[self.is_own[self.group_of[heavy]]]])
        way = np.r_[np.array([hop.source for hop in hops], np.int32), heavy]
        way, steps = way[graph.size[way] > 0], [hop.step.name for hop in hops if hop.step]
        native = np.flatnonzero(self.counts * (graph.type_kind == TypeKind.CLASS))
        classes = {graph.type_names[kind]: int(self.counts[kind]) for kind in native[native >= graph.first_native_type]}
        for runtime in graph.runtimes:
            if runtime.objects.explain:
                yield from runtime.objects.explain(self._kept(runtime, way, steps, classes))

    def _kept(self, runtime: Placed, way: Array, steps: list[str], classes: dict[str, int]) -> Kept:
        objects, node, first_type = runtime
        counts = self.counts[first_type : first_type + len(objects.types.names)]
        return Kept(
            self.bytes,
            counts,
            of_types=lambda wanted: self._of_types(runtime, wanted & (counts > 0)),
            holds=partial(self._holds, runtime),
            retained=lambda rows: self.tree.retained[self.tree.number[node[rows]]],
            is_exact=lambda rows: self.reach.strength(node[rows]) <= Strength.FIELD,
            way=runtime.rows(way[self.graph.among(runtime, way)]),
            steps=steps,
            native_classes=classes,
        )

    def _holds(self, runtime: Placed, rows: Array) -> Array:
        nodes = runtime.node[rows]
        return self.is_own[self.group_of[self.tree.number[nodes]]] & (self.graph.size[nodes] > 0)

    def _of_types(self, runtime: Placed, wanted: Array) -> Array:
        types, is_wanted = runtime.objects.type, np.r_[wanted, False]  # a block that is no object has the type -1
        rows = rows_where(lambda rows: is_wanted.take(types[rows]), len(types) if wanted.any() else 0)
        return rows[self._holds(runtime, rows)]
