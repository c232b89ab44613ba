"""Joins the allocators' blocks and the runtimes' objects into one graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dumpscope.heap.block_types import BlockClasses, BlockTypes, add_shapes, block_classes, block_types
from dumpscope.heap.blocks import AllHeaps, Allocations, narrowest
from dumpscope.heap.edges import Edges, Pairs, Strength, by_source
from dumpscope.heap.graph import Graph, Placed
from dumpscope.heap.handles import handle_edges, mapped_buffers
from dumpscope.heap.naming import Root
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.objects import ObjectGraph
from dumpscope.heap.reach import Starts, find_reach
from dumpscope.heap.roots import find_roots
from dumpscope.heap.scan import Scanner, Targets
from dumpscope.heap.shapes import block_shapes
from dumpscope.heap.weighing import Weigher
from dumpscope.process.dump import Process
from dumpscope.report.holders import RootKind
from dumpscope.support.columns import Growing, column
from dumpscope.support.compiled import tight_loop
from dumpscope.support.parallel import computed, in_background, in_shares, in_steps, rows_where
from dumpscope.support.ranges import Array, Ranges, row_at, selected, sorted_set
from dumpscope.support.searching import count_at_most, count_below

UNHELD = "references that nothing holds"
# In place of a runtime's own, once the graph has them.
_NO_EDGES = Edges(np.zeros(1, np.int32), np.zeros(0, np.int32), np.zeros(0, np.uint8))
USUAL_ROOTS = 100_000  # room after the blocks' types, so that adding the roots' needs no copy
TAG_ROOM = 2  # a pointer to an object may carry a flag in its lowest bit


class _Nodes(NamedTuple):
    blocks: Allocations
    runtimes: list[Placed]
    owner: Array | None
    native: Array | None  # the nodes that are no object, and no part of one. None: all.
    type: Growing | None  # of the object that each node is or is part of, or -1


def build_graph(
    process: Process, heaps: AllHeaps, objects: Sequence[ObjectGraph], symbols: Symbols, limit: int
) -> Graph:
    extent, native = Ranges.union([heaps.extent, *(each.extent for each in objects)]), [heaps.blocks]
    for each in objects:
        native.append(mapped_buffers(process, each, extent))
        extent = Ranges.union([extent, Ranges(native[-1].start, native[-1].start + native[-1].size)])
    nodes = _place(native, objects)
    room = limit - len(nodes.blocks) - sum(len(each.edges.target) for each in objects)
    scanner = Scanner(process.memory, _targets(nodes), extent, room)
    state = Ranges.union(each.state for each in objects)
    scanned_roots = partial(find_roots, process, heaps, state, scanner, symbols)
    if nodes.native is not None:
        untyped = nodes.blocks[nodes.native]
        # Naming them holds the interpreter's lock, which the compiled scan does not need.
        classes = in_background(len(nodes.blocks), partial(block_classes, untyped, symbols, len(untyped)))
        roots, edges = _with_objects(nodes, scanner, extent - heaps.unused, scanned_roots)
    else:
        roots = [root for root in scanned_roots() if len(root.targets)]
        edges = scanner.between(nodes.blocks, extent - heaps.unused, _edges_of_groups(roots))
        untyped, classes = nodes.blocks, partial(block_classes, nodes.blocks, symbols, edges.nodes)
    starts = Starts.of(roots, len(nodes.blocks))
    # Other cores size and name the blocks while this one follows their edges.
    sizes_and_types = in_background(edges.steps, partial(_sizes_and_types, nodes, heaps, edges.nodes, classes))
    shapes = in_background(edges.steps, partial(_shapes, process, heaps, untyped, nodes.native, edges, roots))
    reach = find_reach(edges, starts)
    size, native_types = sizes_and_types()
    if (found_shapes := shapes()) is not None:
        add_shapes(native_types.type, found_shapes)
    types, names, kinds, first_native = _all_types(nodes, native_types, edges.nodes)
    return Graph(
        process.memory,
        nodes.blocks,
        nodes.owner,
        size,
        types,
        names,
        kinds,
        first_native,
        edges,
        roots,
        starts,
        reach,
        [each._replace(objects=replace(each.objects, edges=_NO_EDGES)) for each in nodes.runtimes],
    )


def _with_objects(
    nodes: _Nodes, scanner: Scanner, within: Ranges, scanned_roots: Callable[[], list[Root]]
) -> tuple[list[Root], Edges]:
    """The runtimes' own roots and edges, and those that a scan finds."""
    assert nodes.native is not None and nodes.owner is not None and nodes.type is not None
    scanned = in_background(len(nodes.blocks), scanned_roots)
    found = scanner.pairs_in(within, Weigher(nodes.blocks, nodes.runtimes, nodes.owner, nodes.type.values).pairs)
    for runtime in nodes.runtimes:
        for pairs in handle_edges(scanner.memory, nodes.blocks, nodes.native, runtime):
            found.add(pairs)
    roots = [root for each in nodes.runtimes for root in each.roots()]
    roots += _leaving_temporaries(scanned(), roots)
    roots += _orphans(nodes, found.pairs, roots)
    roots = [root for root in roots if len(root.targets)]
    groups = _edges_of_groups(roots)
    count = len(nodes.blocks) + groups.nodes
    group = np.repeat(np.arange(len(nodes.blocks), count, dtype=np.int32), np.diff(groups.start))
    references = [(each.objects.edges, each.node) for each in nodes.runtimes]
    from_groups = Pairs(group, groups.target, groups.strength)
    return roots, by_source([*references, (found.pairs, None), (from_groups, None)], count)


def _leaving_temporaries(scanned: list[Root], of_runtimes: list[Root]) -> list[Root]:
    """An interpreter's tables have stale words too, such as a free list's spent slots. A running function is nearer."""
    at_work = [root.targets for root in of_runtimes if root.kind == RootKind.TEMPORARY]

    def without(root: Root) -> Root:
        kept = ~np.isin(root.targets, np.concatenate(at_work))
        inner = None if root.inner is None else root.inner[kept]
        return replace(root, targets=root.targets[kept], inner=inner)

    return [without(root) if at_work and root.kind == RootKind.INTERPRETER else root for root in scanned]


def _place(native: list[Allocations], objects: Sequence[ObjectGraph]) -> _Nodes:
    """Where a runtime and an allocator tell of the same memory, the runtime knows more."""
    if not objects:
        return _Nodes(native[0], [], None, None, None)
    rest = [part[_unknown_to(objects, part)] for part in native]
    blocks, nodes_by_table = _merged([*(each.blocks for each in objects), *rest])
    first_types = np.cumsum([0, *(len(each.types.names) for each in objects)]).tolist()
    runtimes = list(map(Placed, objects, nodes_by_table, first_types))
    types = Growing(len(blocks) + USUAL_ROOTS, np.int32, zeros=len(blocks))
    owner, kind = column(len(blocks), np.int32), types.values
    for node in nodes_by_table[len(objects) :]:
        owner[node], kind[node] = node, -1
    for each, node, first_type in runtimes:
        owners = np.zeros(0, np.int32) if each.owner is None else each.owner
        in_shares(partial(_note_owners.run, len(node), node, (owners, each.type), first_type, (owner, kind)), len(node))
    native_nodes = rows_where(lambda rows: kind[rows] < 0, len(kind)).astype(np.int32)
    return _Nodes(blocks, runtimes, owner, native_nodes, types)


def _unknown_to(objects: Sequence[ObjectGraph], blocks: Allocations) -> Array:
    def holds_none(rows: slice) -> Array:
        start, end = blocks.start[rows], blocks.start[rows] + blocks.size[rows]
        starts = (each.blocks.start for each in objects)
        return np.all([count_below(each, start) == count_below(each, end) for each in starts], axis=0)

    return rows_where(holds_none, len(blocks))


def _merged(tables: list[Allocations]) -> tuple[Allocations, list[Array]]:
    """One table of them all, and where each one's rows are in it."""

    def places(own: int, rows: slice) -> Array:
        found, start = np.arange(rows.start, rows.stop), tables[own].start[rows]
        for other, table in enumerate(tables):
            if other != own and len(table):
                found += (count_at_most if other < own else count_below)(table.start, start)
        return found

    nodes = [computed(partial(places, own), len(table), np.int32) for own, table in enumerate(tables)]
    count = sum(map(len, tables))
    if count == len(tables[0]):
        return tables[0], nodes
    size_type = narrowest(max(int(table.size.max(initial=0)) for table in tables))
    blocks = Allocations(column(count, np.int64), column(count, size_type))
    for table, node in zip(tables, nodes, strict=True):
        blocks.start[node], blocks.size[node] = table.start, table.size
    return blocks, nodes


@tight_loop
def _note_owners(
    node: Array, by_row: tuple[Array, Array], first_type: int, by_node: tuple[Array, Array], first: int, end: int
) -> None:
    (owners, types), (owner, kind) = by_row, by_node
    for row in range(first, end):
        whole = owners[row] if len(owners) else row
        if whole < 0:
            owner[node[row]], kind[node[row]] = node[row], -1
        else:
            owner[node[row]], kind[node[row]] = node[whole], first_type + max(types[whole], 0)


def _targets(nodes: _Nodes) -> Targets:
    """A native word counts if it points into a native block, or right at an object that C code must be holding."""
    if nodes.native is None:
        return Targets(nodes.blocks, None)
    held = [(each.node[each.objects.held_natively], each.objects) for each in nodes.runtimes]
    node = np.concatenate([own for own, _ in held])
    start = np.concatenate([each.addresses(each.held_natively) for _, each in held])
    node, start = selected((node, start), np.argsort(node, kind="stable"))
    places, native = np.searchsorted(nodes.native, node, "right"), nodes.blocks[nodes.native]
    blocks = Allocations(np.insert(native.start, places, start), np.insert(native.size, places, TAG_ROOM))
    return Targets(blocks, np.insert(nodes.native, places, node))


def _orphans(nodes: _Nodes, pointers: Pairs, roots: list[Root]) -> Iterator[Root]:
    """Roots for the objects that no other root may lead to, so that their native blocks do not pass for leaked."""
    assert nodes.native is not None
    is_pointed_at = column(len(nodes.blocks), bool)
    is_pointed_at[np.concatenate([pointers.target, *(root.targets for root in roots)])] = True
    held = np.concatenate([each.node[each.objects.held_natively] for each in nodes.runtimes])
    yield Root(RootKind.UNHELD, Strength.ORPHAN, held[~is_pointed_at[held]], UNHELD)
    yield Root(RootKind.UNHELD, Strength.LAST, held[is_pointed_at[held]], UNHELD)
    for objects, node, _ in nodes.runtimes:
        if not any(root.kind == RootKind.GARBAGE for root in objects.roots):
            sources = sorted_set(pointers.source)
            yield Root(RootKind.DEAD, Strength.LAST, sources[row_at(node, sources) >= 0], "dead objects")


def _edges_of_groups(roots: list[Root]) -> Edges:
    """From the roots that are nodes of their own."""
    groups = [root for root in roots if not root.is_its_target]
    target = np.concatenate([np.zeros(0, np.int32), *(root.targets for root in groups)], dtype=np.int32)
    inner = [np.zeros(len(root.targets), bool) if root.inner is None else root.inner for root in groups]
    strength = np.where(np.concatenate([np.zeros(0, bool), *inner]), Strength.INTERIOR, Strength.EXACT)
    return Edges(np.cumsum([0, *(len(root.targets) for root in groups)]), target, strength.astype(np.uint8))


def _shapes(
    process: Process, heaps: AllHeaps, blocks: Allocations, nodes: Array | None, edges: Edges, roots: list[Root]
) -> Array | None:
    if not any(module.name.startswith("libstdc++") for module in process.modules):
        return None
    words = np.concatenate([np.zeros(0, np.int64), *(root.words for root in roots if root.words is not None)])
    return block_shapes(process.memory, heaps, blocks, edges, nodes, words)


def _sizes_and_types(
    nodes: _Nodes, heaps: AllHeaps, count: int, classes: Callable[[], BlockClasses]
) -> tuple[Array, BlockTypes]:
    """The types are those of the native blocks."""
    size = _sizes(nodes, heaps, count)
    return size, block_types(classes(), size if nodes.native is None else size.take(nodes.native))


def _all_types(nodes: _Nodes, native: BlockTypes, count: int) -> tuple[Array, list[str], Array, int]:
    if nodes.native is None:
        return *native, 0
    names = [name for each in nodes.runtimes for name in each.objects.types.names]
    assert nodes.type is not None
    nodes.type.add(np.full(count - len(nodes.blocks), len(names)))
    types = nodes.type.values
    types[nodes.native] = len(names) + native.type.astype(np.int32)
    kinds = np.concatenate([*(each.objects.types.kind for each in nodes.runtimes), native.kinds])
    return types, names + native.names, kinds, len(names)


def _sizes(nodes: _Nodes, heaps: AllHeaps, count: int) -> Array:
    if nodes.owner is None:
        return computed(heaps.costs, len(heaps.blocks), narrowest(heaps.extent.total), count)
    blocks = nodes.blocks
    size = column(count, narrowest(int(blocks.size.sum()) + heaps.extent.total))
    _add_sizes.run(len(blocks), nodes.owner, blocks.size, size)

    def overhead(rows: slice) -> tuple[Array, Array]:
        """Of the allocators' blocks that are nodes, and were not dealt out again."""
        node = count_at_most(blocks.start, heaps.blocks.start[rows]) - 1
        is_whole = (blocks.start[node] == heaps.blocks.start[rows]) & (blocks.size[node] == heaps.blocks.size[rows])
        return node[is_whole], (heaps.costs(rows) - heaps.blocks.size[rows])[is_whole]

    for node, more in in_steps(overhead, len(heaps.blocks) if len(blocks) else 0):
        np.add.at(size, nodes.owner[node], more.astype(size.dtype))
    return size


@tight_loop
def _add_sizes(owner: Array, own: Array, size: Array) -> None:
    for node in range(len(owner)):
        size[owner[node]] += own[node]
