"""Describes each pile: its name, its path, and what it holds, level by level."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.model.compiled import hot_loop
from dumpscope.model.graph import ObjectGraph
from dumpscope.model.holders import Held, Holder
from dumpscope.model.ranges import Array
from dumpscope.model.text import clean_name
from dumpscope.passes.retention import contents
from dumpscope.passes.retention.dominators import DominatorTree, Edges
from dumpscope.passes.retention.native import NATIVE
from dumpscope.passes.retention.paths import Paths
from dumpscope.passes.retention.piles import Pile, PileFinder
from dumpscope.passes.retention.tally import type_tallies

MAX_HOLDERS = 20
MAX_TYPES = 12
MAX_LEVELS = 5
MAX_CHILDREN = 6
MIN_SHARE_SHOWN = 0.005
MAX_NATIVE_STEPS = 3
SLOTS = 1 << 18


class _Groups(NamedTuple):
    """A group is the objects of one type under one group. Group 0 is no holder's; the holders' own come next."""

    parent: Array
    type: Array
    level: Array
    holder: Array
    objects: Array
    bytes: Array


def holders_of(
    graph: ObjectGraph, tree: DominatorTree, least: int, include_contents: bool, ignored: Array | None = None
) -> list[Holder]:
    """`ignored` marks the numbers under which memory is told of elsewhere."""
    if tree.retained[0] < least:
        return []
    paths = Paths(graph)
    piles = list(PileFinder(graph, tree, paths, least).piles())
    if ignored is not None:
        piles = [pile for pile in piles if pile.shared_type is None and not ignored[pile.members[0]]]
    # Piles that a reader could not tell apart are one holder, with the path of the largest.
    members: dict[str, list[Array]] = defaultdict(list)
    names: dict[str, list[str]] = {}
    for pile in sorted(piles, key=lambda pile: -tree.retained[pile.members].sum()):
        name, path = _name(paths, tree.node[pile.members], pile.shared_type or _type_if_shared(paths, tree, pile))
        if name in names or len(names) < MAX_HOLDERS:
            members[name].append(pile.members)
            names.setdefault(name, path)
    del paths
    group_of, groups = _group(graph, tree, [np.concatenate(each) for each in members.values()])
    levels = _Levels(graph, groups)
    holders = []
    for number, (name, path) in enumerate(names.items(), 1):
        rows = np.flatnonzero((groups.holder == number) & (groups.level > 0))
        holder = Holder(name, int(groups.bytes[groups.holder == number].sum()), path, graph.runtime)
        holder.types = type_tallies(graph, groups.type[rows], groups.objects[rows], groups.bytes[rows])[:MAX_TYPES]
        holder.tree = list(levels.under(number, MIN_SHARE_SHOWN * holder.retained_bytes))
        if include_contents:
            nodes = tree.node[groups.holder[group_of] == number]
            nodes = nodes[graph.size[nodes] > 0]
            holder.samples, holder.duplicates = contents.samples(graph, nodes), contents.duplicates(graph, nodes)
        holders.append(holder)
    return [holder for holder in holders if holder.retained_bytes >= least]


def _type_if_shared(paths: Paths, tree: DominatorTree, pile: Pile) -> str | None:
    """An object with no name of its own must not take that of one container among several that hold it."""
    graph, node, above = paths.graph, int(tree.node[pile.members[0]]), tree.node[tree.dominator[pile.members[0]]]
    is_shared = graph.runtime != NATIVE and paths.referrer[node] != above and paths.label(node) is None
    return graph.type_names[graph.type[node]] if is_shared else None


def _name(paths: Paths, nodes: Array, shared_type: str | None) -> tuple[str, list[str]]:
    example = int(nodes[len(nodes) // 2])
    (name, path), referrer = paths.describe(example), int(paths.referrer[example])
    if shared_type and len(path) > 1:
        name = f"{shared_type} with several owners"
        # In malloc's heap, a long path is one of many, and its root says little.
        is_near = paths.graph.runtime != NATIVE or len(path) <= MAX_NATIVE_STEPS
        if is_near and 2 * np.count_nonzero(paths.referrer[nodes] == referrer) > len(nodes):
            name = f"{shared_type} shared by {paths.describe(referrer)[0]} and others"
    elif shared_type and paths.is_anonymous_root(example):
        name = f"{name} → {shared_type}"
    elif shared_type:
        kind = path[0].partition(" ")[0]  # module, static or local
        name = f"other {kind}s" + ("" if kind == shared_type else f" of type {shared_type}")
    return clean_name(name), path


def _group(graph: ObjectGraph, tree: DominatorTree, piles: list[Array]) -> tuple[Array, _Groups]:
    group_of = np.zeros(len(tree.node), np.int32)
    groups = _Groups(*np.zeros((len(_Groups._fields), SLOTS // 2), np.int64))
    for number, members in enumerate(piles, 1):
        group_of[members] = groups.holder[number] = number
    nodes = tree.node, tree.dominator, graph.type, graph.size
    steps = Edges(graph.edge_start, graph.edge_target).steps
    count = _assign.run(steps, nodes, graph.untyped, len(piles) + 1, group_of, groups, np.zeros(SLOTS, np.int32))
    return group_of, _Groups(*(column[:count] for column in groups))


@hot_loop
def _assign(nodes: tuple[Array, ...], untyped: int, count: int, group_of: Array, groups: _Groups, slots: Array) -> int:
    """A type that comes again on the way down rejoins its group, which folds a list or a tree into one level."""
    node, dominator, types, size = nodes
    parent, kinds, level, holder, objects, total = groups
    for number in range(1, len(node)):
        above = group_of[number] = group_of[number] or group_of[dominator[number]]
        if not above or not size[node[number]]:
            continue
        kind, earlier = types[node[number]], above
        if max(kinds[above], kind) >= untyped:  # mere sizes that follow each other count as one type
            while level[earlier] and kinds[earlier] != kind:
                earlier = parent[earlier]
        if level[earlier]:
            above = parent[earlier]
        elif level[above] == MAX_LEVELS:
            above = parent[above]
        slot = (above * 40503 + kind * 2654435761) & SLOTS - 1
        while slots[slot] and (parent[slots[slot]] != above or kinds[slots[slot]] != kind):
            slot = slot + 1 & SLOTS - 1
        if not slots[slot] and count < len(parent):
            parent[count], kinds[count], level[count], holder[count] = above, kind, level[above] + 1, holder[above]
            slots[slot] = count
            count += 1
        group = group_of[number] = slots[slot] or above
        objects[group] += 1
        total[group] += size[node[number]]
    return count


class _Levels:
    def __init__(self, graph: ObjectGraph, groups: _Groups) -> None:
        self._names, self._groups, self._retained = graph.type_names, groups, groups.bytes.tolist()
        self._children = defaultdict(list)
        for group, parent in reversed(list(enumerate(groups.parent.tolist()))):
            self._retained[parent] += self._retained[group]
            self._children[parent].append(group)

    def under(self, group: int, least: float) -> Iterator[Held]:
        for child in sorted(self._children[group], key=lambda child: -self._retained[child])[:MAX_CHILDREN]:
            if self._retained[child] >= least:
                name, count = self._names[self._groups.type[child]], int(self._groups.objects[child])
                yield Held(name, count, self._retained[child], list(self.under(child, least)))
