"""Sorts what each holder keeps alive by type, level by level."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.graph import Graph
from dumpscope.heap.naming import TypeKind
from dumpscope.support.columns import column
from dumpscope.support.compiled import hot_loop, tight_loop
from dumpscope.support.prefetch import AHEAD, prefetch
from dumpscope.support.ranges import Array

MAX_LEVELS = 9
SLOTS = 1 << 18
FEW_GROUPS = 1 << 16  # nearly every heap has fewer, and then needs only two bytes for each node
RECENT = 1 << 10
_SIZE, _PART = int(TypeKind.SIZE), int(TypeKind.PART)
_GENERIC = np.isin(np.arange(len(TypeKind)), (TypeKind.CONTAINER, TypeKind.PLAIN, TypeKind.SHAPE, TypeKind.PART))


class Groups(NamedTuple):
    """A group is the objects of one type under one group. Group 0 is no holder's; the holders' own come next."""

    parent: Array
    type: Array
    level: Array
    holder: Array
    objects: Array
    bytes: Array
    example: Array  # the number of the object that retains most


class _Known(NamedTuple):
    slots: Array  # the groups, hashed by parent and type
    recent_key: Array  # a group and the type of an object under it
    recent_group: Array  # the group that such an object joins
    type_kind: Array


def group_objects(graph: Graph, tree: DominatorTree, piles: list[Array]) -> tuple[Array, Groups]:
    """Each number's group, and the groups."""
    group_of, groups = _grouped(graph, tree, piles, np.uint16, FEW_GROUPS)
    return (group_of, groups) if len(groups.type) < FEW_GROUPS else _grouped(graph, tree, piles, np.int32, SLOTS // 2)


def _grouped(
    graph: Graph, tree: DominatorTree, piles: list[Array], dtype: DTypeLike, most: int
) -> tuple[Array, Groups]:
    group_of, groups = column(len(tree.node), dtype), Groups(*np.zeros((len(Groups._fields), most), np.int64))
    for holder, members in enumerate(piles, 1):
        group_of[members] = groups.holder[holder] = holder
    known = _Known(np.zeros(SLOTS, np.int32), np.zeros(RECENT, np.int64), np.zeros(RECENT, np.int32), graph.type_kind)
    columns = tree.node, tree.dominator, tree.retained, graph.type, graph.size
    count = _assign.run(graph.edges.steps, columns, len(piles) + 1, group_of, groups, known)
    return group_of, Groups(*(each[:count] for each in groups))


@tight_loop
def _assign(columns: tuple[Array, ...], count: int, group_of: Array, groups: Groups, known: _Known) -> int:
    node, dominator, retained, types, size = columns
    _, recent_key, recent_group, _ = known
    objects, total, example = groups.objects, groups.bytes, groups.example
    for number in range(1, len(node)):
        if number + AHEAD < len(node):
            prefetch(size, node[number + AHEAD])
            prefetch(types, node[number + AHEAD])
        group = int(group_of[number] or group_of[dominator[number]])
        own, kind = size[node[number]], types[node[number]]
        if group and own:
            key, place = (group << 32) | kind, (group * 33 + kind) & (RECENT - 1)
            if recent_key[place] != key:
                recent_key[place], recent_group[place] = key, _join(groups, known, count, group, kind)
                count += recent_group[place] == count
            group = recent_group[place]
            if not objects[group] or retained[number] > retained[example[group]]:
                example[group] = number
            objects[group] += 1
            total[group] += own
        group_of[number] = group
    return count


@hot_loop
def _join(groups: Groups, known: _Known, count: int, above: int, kind: int) -> int:
    """A type that comes again on the way down rejoins its group, which folds a list or a tree into one level.

    Dicts and tuples come again in any structure, so they fold only under the same type as before.
    """
    parent, kinds, level, holder, _, _, _ = groups
    slots, type_kind = known.slots, known.type_kind
    is_generic = _GENERIC[type_kind[kind]]
    earlier = above
    if type_kind[kinds[above]] != _SIZE or type_kind[kind] != _SIZE:  # mere sizes in a row count as one type
        while level[earlier]:
            is_alike = earlier == above or (level[earlier] > 1 and kinds[parent[earlier]] == kinds[above])
            if kinds[earlier] == kind and (is_alike or not is_generic):
                break
            earlier = parent[earlier]
    if level[earlier]:
        above = parent[earlier]
    while level[above] >= MAX_LEVELS:
        above = parent[above]
    slot = (above * 40503 + kind * 2654435761) & (SLOTS - 1)
    while slots[slot] and (parent[slots[slot]] != above or kinds[slots[slot]] != kind):
        slot = (slot + 1) & (SLOTS - 1)
    if not slots[slot] and count < len(parent):
        parent[count], kinds[count], holder[count] = above, kind, holder[above]
        level[count] = max(level[above] + (0 if type_kind[kind] == _PART else 1), 1)  # a reader is not shown those
        slots[slot] = count
    return slots[slot] or above
