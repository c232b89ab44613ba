"""Tells which nodes are alike, without reading any name: those of one type, behind one field of one class.

Instances of a class that have as many references have them in the same order, so a field is known by its place.
"""

from typing import NamedTuple

import numpy as np

from dumpscope.heap.naming import TypeKind
from dumpscope.heap.paths import Paths
from dumpscope.support.compiled import hot_loop
from dumpscope.support.parallel import computed
from dumpscope.support.ranges import Array

MAX_FIELDS = 0xFFF
SLOTS = 1 << 16  # kinds past half of these all go to slot 0, which is shown as "more"


class Groups(NamedTuple):
    """The columns of a hash table."""

    field: Array
    type: Array
    members: Array
    retained: Array
    most: Array
    example: Array  # the node that retains most
    opens: Array  # some node retains more than itself


def last_fields(paths: Paths, nodes: Array) -> Array:
    """A number for the field that leads to each node. It is 0 for an item of a container, and differs for each root."""
    graph, nodes = paths.graph, nodes.astype(np.int32, copy=False)
    has_fields = np.isin(graph.type_kind, (TypeKind.CLASS, TypeKind.OWN_CLASS, TypeKind.NAMESPACE))
    columns = (
        graph.reach.number,
        graph.reach.parent,
        graph.reach.node,
        graph.type,
        has_fields,
        graph.edges.start,
        graph.edges.target,
    )

    def find(rows: slice) -> Array:
        found = np.zeros(len(nodes[rows]), np.int64)
        _last_fields.run(graph.edges.steps, columns, len(graph.blocks), nodes[rows], found)
        return found

    return computed(find, len(nodes), np.int64)


def group_alike(paths: Paths, nodes: Array, retained: Array) -> tuple[Array, Groups]:
    """With each node's slot."""
    slot, groups = np.zeros(len(nodes), np.uint16), Groups(*np.zeros((len(Groups._fields), SLOTS), np.int64))
    columns = nodes, last_fields(paths, nodes), retained, paths.graph.type, paths.graph.size
    _group.run(paths.graph.edges.steps, columns, slot, groups)
    return slot, groups


@hot_loop
def _last_fields(columns: tuple[Array, ...], blocks: int, nodes: Array, found: Array) -> None:
    number, parent, node, kind, has_fields, edge_start, edge_target = columns
    for row in range(len(nodes)):
        above = parent[number[nodes[row]]]
        source = node[above]
        if not above:
            found[row] = -1 - nodes[row]
        elif source < blocks and has_fields[kind[source]]:
            first, count, place = edge_start[source], edge_start[source + 1] - edge_start[source], 0
            while place < min(count, MAX_FIELDS) and edge_target[first + place] != nodes[row]:
                place += 1
            found[row] = (((kind[source] + 1) << 12 | (count & MAX_FIELDS)) << 12) + place


@hot_loop
def _group(columns: tuple[Array, ...], slots: Array, groups: Groups) -> None:
    nodes, fields, retained, types, size = columns
    field_of, type_of, count, amount, most, example, opens = groups
    used = 0
    for row in range(len(nodes)):
        node, field, kind = nodes[row], fields[row], types[nodes[row]]
        slot = (field * 31 + (field >> 24) * 131 + kind * 8191) & (SLOTS - 1)
        while not slot or (count[slot] and (field_of[slot] != field or type_of[slot] != kind)):
            slot = (slot + 1) & (SLOTS - 1)
        if not count[slot]:
            used += 1
            slot = slot if 2 * used < SLOTS else 0
            field_of[slot], type_of[slot] = field, kind
        slots[row] = slot
        count[slot] += 1
        amount[slot] += retained[row]
        opens[slot] |= retained[row] > size[node]
        if retained[row] > most[slot]:
            most[slot], example[slot] = retained[row], node
