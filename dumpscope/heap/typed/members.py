"""Finds the variables that lead to piles, and divides the piles among those variables' members."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from dumpscope.binary.dwarf import Budget, Entry, damage_as_unreadable
from dumpscope.binary.dwarf.units import UnreadableDwarf
from dumpscope.binary.files import Binaries
from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.naming import Root
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.paths import Paths
from dumpscope.heap.piles import Pile
from dumpscope.heap.typed.co_owners import co_owned
from dumpscope.heap.typed.expressions import Declarations
from dumpscope.heap.typed.ground import Ground
from dumpscope.heap.typed.parts import Part, Walk
from dumpscope.heap.typed.wording import Wording, downwards, member_of
from dumpscope.process.dump import Process
from dumpscope.report.holders import RootKind
from dumpscope.support.columns import column
from dumpscope.support.compiled import hot_loop
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, sorted_set

MAX_VARIABLES = 30
MOST = 0.8


class _Marked(NamedTuple):
    """The numbers at which a pile or a part begins, in order, from 0. Any other goes with the nearest one above it."""

    number: Array
    above: Array  # the row of the nearest that dominates it
    pile: Array
    part: Array


def with_types(
    process: Process, binaries: Binaries, paths: Paths, tree: DominatorTree, piles: list[Pile], least: int
) -> tuple[list[Pile], Walk | None]:
    """The piles, with a wording where types reach them. One that has several large members becomes one for each."""
    largest_first = sorted(piles, key=lambda pile: -int(tree.retained[pile.members].sum()))
    examples = [int(tree.node[pile.members[tree.retained[pile.members].argmax()]]) for pile in largest_first]
    ways = [way for way in map(paths.to, examples) if way.root.kind == RootKind.GLOBAL]
    nodes = [hop.target for way in ways for hop in way.hops if hop]
    # A stale word can make a better path than the variable that owns the block.
    on_the_ways = set(nodes)
    rivals = [root for root in paths.graph.roots if root.address and not on_the_ways.isdisjoint(root.targets.tolist())]
    roots = list(dict.fromkeys([*(way.root for way in ways if way.root.address), *rivals]))[:MAX_VARIABLES]
    symbols = Symbols(process, binaries)
    if not (variables := list(_variables(process, symbols, roots))):
        return piles, None
    walk, root_of = Walk(Ground(paths.graph, tree), symbols, least, np.array(nodes, np.int64)), {}
    for root, address, declared in variables:
        with suppress(UnreadableDwarf), damage_as_unreadable():
            root_of[walk.add_variable(root.name, address, declared)] = root
    walk.run()
    return list(_divided(walk, root_of, tree, piles, least)), walk


def _variables(process: Process, symbols: Symbols, roots: list[Root]) -> Iterator[tuple[Root, int, Entry]]:
    """Each with its address and its type."""
    declarations = Declarations(process, symbols.binaries, Budget())
    for root in roots:
        with suppress(UnreadableDwarf), damage_as_unreadable():
            if root.address and (declared := declarations.type_at(root.address)):
                yield root, root.address, declared


def _divided(
    walk: Walk, root_of: dict[Part, Root], tree: DominatorTree, piles: list[Pile], least: int
) -> Iterator[Pile]:
    marked, total, typed = _bytes_by_part(walk, tree, piles)
    member = np.array([0, *(member_of(part).number for part in walk.parts)], np.int16)
    undivided = [0, *(place for place, pile in enumerate(piles, 1) if pile.container is not None)]
    co_owner = dict(co_owned(walk, np.delete(total, undivided, 0).sum(0), least))
    for part in sorted(co_owner, key=lambda part: part.number):  # each counts as a member of its own
        member[[each.number for each in downwards(part)]] = part.number

    is_owned = np.array([False, *map(_is_owned_by_its_member, walk.parts)])
    # By member, and whether others share the bytes. Piles that have one wording become one holder.
    wordings: dict[tuple[int, bool], Wording] = {}

    def worded(members: Array, place: int, number: int) -> Pile:
        """A pointer from elsewhere to what a container owns is an index or a stale word, and keeps nothing."""
        own, container = np.where(member == number, total[place], 0), piles[place - 1].container
        container = None if own[is_owned].sum() >= MOST * own.sum() else container
        part = walk.parts[number - 1]
        fresh = Wording(part, root_of[list(part.upwards())[-1]], np.zeros_like(own), co_owner=co_owner.get(part))
        wording = wordings.setdefault((number, container is None), fresh)
        wording.bytes += own
        wording.typed_bytes += int(typed[place, member == number].sum())
        return Pile(members, container=container, wording=wording)

    for place, pile in enumerate(piles, 1):
        by_member, whole = np.bincount(member, total[place]), int(total[place].sum())
        large, largest = (1 + np.flatnonzero(by_member[1:] >= least)).tolist(), int(by_member.argmax())
        if pile.is_scattered or not large:
            yield pile
        elif len(large) == 1 and large[0] == largest and by_member[largest] >= MOST * whole:
            yield worded(pile.members, place, largest)
        else:
            rows = np.flatnonzero(marked.pile == place)
            numbers, own, above = (
                marked.number[rows],
                member[marked.part[rows]],
                member[marked.part[marked.above[rows]]],
            )
            is_top = ((own != above) | np.isin(numbers, pile.members)) & np.isin(own, large)
            yield from (worded(numbers[is_top & (own == each)], place, each) for each in large)
            rest = np.setdiff1d(pile.members, numbers[is_top])
            if len(rest) and whole - by_member[large].sum() >= least:
                yield pile._replace(members=rest)


def _is_owned_by_its_member(part: Part) -> bool:
    above = member_of(part).parent
    return all(each.is_sole_owner for each in takewhile(lambda each: each is not above, part.upwards()))


def _bytes_by_part(walk: Walk, tree: DominatorTree, piles: list[Pile]) -> tuple[_Marked, Array, Array]:
    """By pile and part: all the bytes, and those of the blocks that the walk itself came to."""
    graph, part_of, width = walk.ground.graph, walk.ground.part_of, len(walk.parts) + 1
    taken = tree.number[rows_where(lambda rows: (part_of[rows] > 0) & (part_of[rows] < width), len(part_of))]
    numbers = sorted_set(np.concatenate([[0], taken, *(pile.members for pile in piles)], dtype=np.int32))
    marked = _Marked(numbers, *(column(len(numbers), dtype) for dtype in (np.int32, np.int16, np.int16)))
    for place, pile in enumerate(piles, 1):
        marked.pile[np.searchsorted(numbers, pile.members.astype(np.int32))] = place
    total, typed = np.zeros((2, len(piles) + 1, width), np.int64)
    total[0, 0] = tree.retained[0]
    _find_above.run(graph.edges.steps, tree.dominator, marked, column(len(tree.node), np.int32))
    columns = tree.node, tree.retained, graph.size, part_of
    _hand_down.run(graph.edges.steps, columns, marked, width, total.reshape(-1), typed.reshape(-1))
    return marked, total, typed


@hot_loop
def _find_above(dominator: Array, marked: _Marked, row_of: Array) -> None:
    """`row_of` has one more than the answer for each number that was passed, so no step is climbed twice."""
    row_of[0] = 1
    for row in range(1, len(marked.number)):
        passed = top = dominator[marked.number[row]]
        while not row_of[top]:
            top = dominator[top]
        marked.above[row], row_of[marked.number[row]] = row_of[top] - 1, row + 1
        while passed != top:
            row_of[passed], passed = row_of[top], dominator[passed]


@hot_loop
def _hand_down(columns: tuple[Array, ...], marked: _Marked, width: int, total: Array, typed: Array) -> None:
    """Gives each row with no part or no pile the one from above, and moves what it retains from that sum to its own."""
    node, retained, size, part_of_node = columns
    numbers, aboves, piles, parts = marked
    for row in range(1, len(numbers)):
        number, above = numbers[row], aboves[row]
        pile, part = piles[row] or piles[above], part_of_node[node[number]]
        if 0 < part < width:
            typed[pile * width + part] += size[node[number]]
        else:
            part = parts[above]
        piles[row], parts[row] = pile, part
        total[piles[above] * width + parts[above]] -= retained[number]
        total[pile * width + part] += retained[number]
