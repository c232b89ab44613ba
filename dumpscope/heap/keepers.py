"""The place of native blocks in the ledger, by what keeps them, so that the ledger and the holders tell one story."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dumpscope.heap.blocks import AllHeaps
from dumpscope.heap.holders import Holders
from dumpscope.heap.naming import Root
from dumpscope.heap.paths import Paths
from dumpscope.heap.reach import origins
from dumpscope.process.claims import Claims, Layer
from dumpscope.report.holders import RootKind
from dumpscope.report.ledger import Label, LabelPath
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, Ranges

LIBRARIES = Label("native-libraries", "Kept by native libraries")
OBJECTS = Label("kept-by-objects", "Kept by objects")
OTHER_ROOTS = Label("other-roots", "Kept by threads and other mappings")
INTERPRETER = Label("interpreter", "The interpreter's own tables")
UNREACHABLE = Label("unreachable", "Nothing points to it")


class Keepers(NamedTuple):
    """The native blocks, each with the root that keeps it."""

    nodes: Array
    spans: Ranges
    root: Array  # a row of `by_root`
    by_root: list[LabelPath]


def find_keepers(paths: Paths, heaps: AllHeaps) -> Keepers:
    graph = paths.graph
    nodes = rows_where(lambda rows: graph.type[rows] >= graph.first_native_type, len(graph.blocks))
    runtimes_own = Ranges.union(each.objects.extent for each in graph.runtimes) - heaps.extent
    nodes = nodes.take(runtimes_own.rows_outside(graph.blocks.start.take(nodes)))
    which, origin = pd.factorize(origins(paths.reach, nodes), sort=True)
    by_root = [_path(paths.root(node) if node >= 0 else None) for node in origin.tolist()]
    return Keepers(nodes, heaps.spans(graph.blocks[nodes]), which, by_root)


def keeper_claims(keepers: Keepers, holders: Holders) -> Claims:
    nodes, spans, which, by_root = keepers
    by_holder = [(OBJECTS, Label(each.name, each.variable or each.name)) for each in holders.listed]
    place = holders.places(nodes)
    is_objects = np.array([path[0] == OBJECTS for path in by_root], bool)
    label = np.where((place >= 0) & is_objects[which], place, len(by_holder) + which)
    distinct = {path: number for number, path in enumerate(dict.fromkeys(by_holder + by_root))}
    label = np.array([distinct[path] for path in by_holder + by_root], np.int32)[label]
    apart = (label[1:] != label[:-1]) | (spans.start[1:] != spans.end[:-1])
    first, last = np.r_[True, apart][: len(nodes)], np.r_[apart, True][: len(nodes)]
    return Claims(Layer.TYPE, Ranges(spans.start[first], spans.end[last]), label[first], list(distinct))


def _path(root: Root | None) -> LabelPath:
    if root is None:
        return (UNREACHABLE,)
    if root.kind == RootKind.GLOBAL and root.library:
        return LIBRARIES, Label(root.library, root.library)
    if root.kind in (RootKind.THREAD, RootKind.VACANT_STACK, RootKind.MAPPING):
        return (OTHER_ROOTS,)
    if root.kind == RootKind.INTERPRETER:
        return (INTERPRETER,)
    name = f"other objects of {root.library}" if root.library else "other objects"
    return OBJECTS, Label(name, name)
