"""A type's instances, grouped by the path that keeps them."""

import numpy as np
import pandas as pd

from dumpscope.heap.reach import NO_REFERRER
from dumpscope.questions.likeness import last_fields
from dumpscope.questions.nodes import Nodes
from dumpscope.report.answers import Instances, Keeper
from dumpscope.support.compiled import hot_loop
from dumpscope.support.ranges import Array
from dumpscope.support.text import clean_name

MAX_LARGEST = 20
MAX_KEEPERS, MAX_SPELLED = 15, 40
MAX_GROUPED = 100_000
MAX_CLIMB = 16
GATHERS = 0.02  # a node on the paths of this share of the instances tells their group from others
UNREACHABLE = "nothing: they are unreachable"


def instances(nodes: Nodes, kinds: list[int]) -> Instances:
    every = nodes.of_types(kinds)
    # A fixed step could fall in with the pattern in which the program made them.
    sample = (
        every if len(every) <= MAX_GROUPED else every[np.random.default_rng(0).integers(len(every), size=MAX_GROUPED)]
    )
    return Instances(
        clean_name(" and ".join(dict.fromkeys(nodes.graph.type_names[kind] for kind in kinds))),
        len(every),
        int(nodes.graph.size[every].sum()),
        nodes.things(every[nodes.largest(every, MAX_LARGEST)]),
        _keepers(nodes, sample, len(every) / len(sample)),
        None if sample is every else len(sample),
        _retained(nodes, every),
    )


def _retained(nodes: Nodes, every: Array) -> int:
    tree = nodes.tree
    is_taken = np.zeros(len(tree.node), np.uint8)
    is_taken[tree.number[every]] = 1
    is_taken[0] = 0  # the number of all that nothing reaches
    return int(_sum_outermost.run(len(is_taken), tree.dominator, tree.retained, is_taken))


@hot_loop
def _sum_outermost(dominator: Array, retained: Array, is_taken: Array) -> int:
    """An instance under another, as along a list, is in that one's figure already."""
    total = 0
    for number in range(1, len(dominator)):
        if is_taken[dominator[number]]:
            is_taken[number] = 1
        elif is_taken[number]:
            total += int(retained[number])
    return total


def _keepers(nodes: Nodes, some: Array, scale: float) -> list[Keeper]:
    group, sizes = _groups(nodes, some), nodes.graph.size[some]
    counts, amounts = np.bincount(group), np.bincount(group, sizes)
    by_name: dict[str, Keeper] = {}
    for chosen in np.argsort(-amounts, kind="stable")[:MAX_SPELLED].tolist():
        example = int(some[np.argmax(group == chosen)])
        path = nodes.paths.to(example) if nodes.paths.reach.number[example] else None
        name = (nodes.paths.variable(path) or nodes.paths.name(path)) if path else UNREACHABLE
        keeper = by_name.setdefault(
            name, Keeper(name, 0, 0, nodes.paths.spell(path) if path else [], nodes.address(example))
        )
        keeper.count += round(counts[chosen] * scale)
        keeper.bytes += round(amounts[chosen] * scale)
    return sorted(by_name.values(), key=lambda keeper: -keeper.bytes)[:MAX_KEEPERS]


def _groups(nodes: Nodes, some: Array) -> Array:
    """Instances are alike if their paths have the same types and fields, back to one node where many of them meet."""
    graph, reach = nodes.graph, nodes.paths.reach
    key, rows = np.zeros(len(some), np.int64), np.flatnonzero(reach.number[some])
    node = some[rows]
    for _ in range(MAX_CLIMB):
        above = reach.referrer(node)
        is_root = above == NO_REFERRER
        key[rows[is_root]] = _mixed(key[rows[is_root]], node[is_root])
        rows, node, above = rows[~is_root], node[~is_root], above[~is_root]
        which, _ = pd.factorize(above)
        meets = np.bincount(which)[which] >= max(2, GATHERS * len(some))
        key[rows] = _mixed(
            _mixed(key[rows], last_fields(nodes.paths, node)),
            np.where(meets, above, -1 - graph.type[above].astype(np.int64)),
        )
        rows, node = rows[~meets], above[~meets]
    key[rows] = _mixed(
        np.ones(len(rows), np.int64), nodes.retention.holders.places(node)
    )  # along a list they never meet
    return np.asarray(pd.factorize(key)[0])


def _mixed(key: Array, more: Array) -> Array:
    return (key + 1) * 1_000_003 ^ (more.astype(np.int64) * 2_654_435_761)
