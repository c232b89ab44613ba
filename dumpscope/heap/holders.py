"""Names each pile, and describes the holders that they make."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dumpscope.heap import contents
from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.graph import NATIVE
from dumpscope.heap.groups import group_objects
from dumpscope.heap.keeping import Keeping
from dumpscope.heap.levels import Levels
from dumpscope.heap.naming import StepKind
from dumpscope.heap.paths import Path, Paths
from dumpscope.heap.piles import Pile, PileFinder
from dumpscope.heap.residency import NodeBytes
from dumpscope.heap.tally import type_tallies
from dumpscope.heap.typed.members import with_types
from dumpscope.heap.typed.parts import Walk
from dumpscope.options import Options
from dumpscope.process.dump import Process
from dumpscope.report.holders import Holder, RootKind
from dumpscope.support.ranges import Array, hex_address, sorted_set
from dumpscope.support.text import KIB, MIB, clean_name

MAX_HOLDERS = 20
MAX_TYPES = 12
MIN_HOLDER, MIN_HOLDER_SHARE = 16 * KIB, 0.01
MIN_EXPLAINED, MIN_EXPLAINED_SHARE = 4 * MIB, 0.05
MAX_OTHER_OWNERS, MAX_REFERRERS = 2, 16
MOST = 0.75


@dataclass(frozen=True, eq=False)
class Holders:
    listed: list[Holder]  # largest first
    tops: list[Array]  # the nodes at the top of each
    typed: Walk | None  # what debug info told of their blocks
    _place_of_group: Array
    _group_of: Array
    _tree: DominatorTree

    def places(self, nodes: Array) -> Array:
        """Which of the listed holders keeps each node, or -1."""
        return self._place_of_group.take(self._group_of.take(self._tree.number.take(nodes)))


class _Named(NamedTuple):
    holder: Holder
    members: list[Array]
    shared_example: int | None


def find_holders(paths: Paths, tree: DominatorTree, process: Process, absent: NodeBytes, options: Options) -> Holders:
    graph, whole, total = paths.graph, int(tree.retained[0]), process.footprint.total
    least = max(MIN_HOLDER, int(MIN_HOLDER_SHARE * min(whole, total or whole)))
    piles, walk = with_types(process, options.binaries, paths, tree, PileFinder(paths, tree, least).piles(), least)
    named = _merged(paths, tree, piles)
    tops = [np.concatenate(each.members) for each in named]
    group_of, groups = group_objects(graph, tree, tops)
    levels = Levels(paths, tree, groups)
    uncounted = np.bincount(groups.holder[group_of[tree.number[absent.node]]], absent.bytes, len(named) + 1)
    can_explain = any(runtime.objects.explain for runtime in graph.runtimes)
    for own, (holder, _, shared_example) in enumerate(named, 1):
        rows = np.flatnonzero((groups.holder == own) & (groups.level > 0))
        holder.retained_bytes = int(groups.bytes[groups.holder == own].sum())
        holder.footprint_bytes = max(holder.retained_bytes - int(uncounted[own]), 0)
        holder.footprint_bytes = holder.bytes_within(total)
        if not holder.tree:  # else debug info has told more
            holder.types = type_tallies(graph, groups.type[rows], groups.objects[rows], groups.bytes[rows])[:MAX_TYPES]
            holder.tree, holder.items = levels.tree(own), levels.items(own)
        if shared_example is not None:
            holder.shared_with = _other_owners(paths, tree, shared_example, holder.variable)
        if can_explain and holder.root and holder.retained_bytes >= max(MIN_EXPLAINED, MIN_EXPLAINED_SHARE * whole):
            example = int(tree.node[tops[own - 1][tree.retained[tops[own - 1]].argmax()]])
            holder.reasons = list(Keeping(paths, tree, groups, group_of, own).reasons(paths.to(example)))
        if options.include_contents:
            nodes = tree.node[groups.holder[group_of] == own]
            nodes = nodes[graph.size[nodes] > 0]
            holder.samples, holder.duplicates = contents.samples(graph, nodes), contents.duplicates(graph, nodes)
    ranked = sorted(range(len(named)), key=lambda place: -named[place].holder.bytes_within(None))
    place_of_holder = np.r_[-1, np.argsort(ranked)].astype(np.int8)
    listed = [named[place].holder for place in ranked]
    top_nodes = [tree.node[tops[place]] for place in ranked]
    return Holders(listed, top_nodes, walk, place_of_holder[groups.holder], group_of, tree)


def _merged(paths: Paths, tree: DominatorTree, piles: list[Pile]) -> list[_Named]:
    """Piles that a reader could not tell apart are one holder, with the path of the largest."""
    by_name: dict[str, _Named] = {}
    by_container: dict[str | None, _Named] = {}
    for pile in sorted(piles, key=lambda pile: -int(tree.retained[pile.members].sum())):
        example = int(tree.node[pile.members[tree.retained[pile.members].argmax()]])
        holder = _holder(paths, pile, example, tree.retained[pile.members].sum() > MOST * tree.retained[0])
        if pile.wording:
            pile.wording.reword(holder)
        fresh = _Named(holder, [], None if pile.container is None else example)
        if pile.container is not None and holder.variable:
            fresh = by_container.setdefault(holder.variable, fresh)
        by_name.setdefault(fresh.holder.name, fresh).members.append(pile.members)
    ranked = sorted(by_name.values(), key=lambda each: -int(tree.retained[np.concatenate(each.members)].sum()))
    return ranked[:MAX_HOLDERS]


def _holder(paths: Paths, pile: Pile, example: int, is_most: bool) -> Holder:
    graph, path = paths.graph, paths.to(example)
    type_name, name, variable = graph.type_name(example), paths.name(path), paths.variable(path)
    if pile.container is not None:
        container = _without_items(paths.to(pile.container))
        name, variable = f"{type_name} shared by {paths.name(container)} and others", paths.variable(container)
    elif pile.is_scattered:
        name, variable = f"{type_name} with several owners" if path.hops else f"other {path.root.kind}s", None
        if path.root.kind == RootKind.MODULE and not path.hops and is_most:
            # Any program has many small modules. Only one that keeps making them has little else.
            return Holder(name, 0, ["module sys", "modules"], "cpython", root="module", variable="sys.modules")
    top = example if example < len(graph.blocks) else int(path.root.targets[0])
    runtime = graph.runtime_of(top)
    return Holder(
        clean_name(name),
        0,
        paths.spell(path),
        runtime.objects.runtime if runtime else NATIVE,
        root=None if pile.is_scattered else path.root.kind.value,
        library=None if paths.is_own(path) else path.root.library,
        variable=variable,
        is_shared=pile.container is not None,
        address=hex_address(graph.addresses(np.array([example]))[0]) if example == top else None,
    )


def _without_items(path: Path) -> Path:
    """The path as far as its last name: the container, and not one of its items."""
    named = [place for place, hop in enumerate(path.hops, 1) if hop and hop.step and hop.step.kind != StepKind.OFFSET]
    return path._replace(hops=path.hops[: max(named, default=0)])


def _other_owners(paths: Paths, tree: DominatorTree, node: int, first: str | None) -> list[str]:
    edges, reach = paths.graph.edges, paths.reach
    incoming = np.flatnonzero(edges.target == node)
    referrers = sorted_set(edges.sources(incoming[reach.is_outdone[incoming] == 0]))
    referrers = referrers[tree.number[referrers] > 0][:MAX_REFERRERS]
    names: list[str] = []
    for path in map(paths.to, referrers.tolist()):
        is_part = any(hop and hop.target == node for hop in path.hops)  # which points back
        name = None if is_part else paths.variable(_without_items(path))
        if name and name not in (first, *names):
            names.append(name)
        if len(names) == MAX_OTHER_OWNERS:
            break
    return names
