"""Spells the shortest path from a root to a node."""

from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from dumpscope.heap.graph import Graph
from dumpscope.heap.naming import Root, Step, StepKind, TypeKind
from dumpscope.heap.reach import NO_REFERRER
from dumpscope.report.holders import RootKind
from dumpscope.support.compiled import hot_loop
from dumpscope.support.ranges import Array
from dumpscope.support.text import clean_name

NODES_AT_EACH_END = 12
MAX_ARROWS = 3
GAP, ITEM = "…", "[…]"
MAIN_MODULE = "__main__"


class Hop(NamedTuple):
    """One reference on a path."""

    step: Step | None
    source: int
    target: int


class Path(NamedTuple):
    root: Root
    hops: list[Hop | None]  # None stands for more of them


class _Expression(NamedTuple):
    text: str
    place: str | None

    def __str__(self) -> str:
        return clean_name(f"{self.text} in {self.place}" if self.place else self.text)


class Paths:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.reach = graph, graph.reach
        self._steps: dict[int, Step | None] = {}

    def root(self, node: int) -> Root | None:
        """The root that the node is, unless a better name leads to it."""
        return self._roots.get(node)

    @cached_property
    def _roots(self) -> dict[int, Root]:
        """By node. Of those that name one node, the first with the least delay gives the best name."""
        reach, (node, strength, delay) = self.reach, self.graph.starts
        places = np.flatnonzero((reach.strength(node) == strength) & (reach.parent[reach.number[node]] == 0))
        worst_first = places[np.argsort(delay[places], kind="stable")][::-1]
        return {int(node[place]): self.graph.roots[place] for place in worst_first.tolist()}

    def step(self, node: int) -> Step | None:
        """The last step to a node, if that has a name."""
        if node not in self._steps:
            referrer = int(self.reach.referrer(node))
            self._steps[node] = None if referrer == NO_REFERRER else self.graph.step(referrer, node)
        return self._steps[node]

    def to(self, node: int) -> Path:
        """A run of like steps, as along a list, is one step. A way through a collection's insides is no step."""
        way = self.way(node)
        hops = [
            None if target is None else Hop(self.step(target), int(self.reach.referrer(target)), target)
            for _, target in pairwise(way)
        ]
        folded: list[Hop | None] = []
        for text, run in groupby(hops, self._hop_text):
            like, before = list(run), list(map(self._hop_text, folded[-2:]))
            if not text:
                folded += like
            elif text == GAP and before[-1:] == [""] and self._goes_on_inside(hops):
                continue
            elif before != [text, GAP] and [text, *before[-1:]] != [GAP, GAP]:
                folded += [like[0], None] if len(like) > 2 else like
        root = self.root(way[0] or 0)
        assert root
        return Path(root, folded)

    def spell(self, path: Path) -> list[str]:
        return [clean_name(text) for text in (str(path.root), *map(self._hop_text, path.hops)) if text]

    def name(self, path: Path) -> str:
        """An expression for where the path ends. A diff pairs holders by it."""
        return str(self._expression(path, path.root.name))

    def variable(self, path: Path) -> str | None:
        """The same, as briefly as the program's author would say it. None where no variable is on the path."""
        root, hops = path
        own = [place for place, hop in enumerate(hops) if hop and self._is_own_attribute(hop)]
        if own and not (root.is_own and root.is_variable and self._is_public(hops[: own[0]])):  # a library is between
            first = hops[own[0]]
            assert first
            owner = Root(RootKind.STATIC, root.strength, root.targets, self.graph.type_name(first.source))
            return self.name(Path(owner, hops[own[0] :]))
        has_local = any(hop and hop.step and hop.step.kind == StepKind.LOCAL for hop in hops)
        if not (has_local or (root.is_variable and (hops or root.kind != RootKind.MODULE))):
            return None
        is_script = root.kind == RootKind.MODULE and root.name == MAIN_MODULE
        return str(self._expression(path, "" if is_script else root.name))

    def is_own(self, path: Path) -> bool:
        """Whether the program's author wrote any of its names."""
        return path.root.is_own or any(hop and self._is_own_attribute(hop) for hop in path.hops)

    def _goes_on_inside(self, hops: list[Hop | None]) -> bool:
        after = hops[hops.index(None) + 1]
        return after is not None and self.graph.kind(after.source) == TypeKind.PART

    def _is_public(self, hops: list[Hop | None]) -> bool:
        steps = (hop.step for hop in hops if hop and self.graph.kind(hop.source) in (TypeKind.CLASS, TypeKind.PLAIN))
        return not any(step and step.name.startswith("_") for step in steps)

    def _is_own_attribute(self, hop: Hop) -> bool:
        return (
            bool(hop.step and hop.step.kind == StepKind.ATTRIBUTE) and self.graph.kind(hop.source) == TypeKind.OWN_CLASS
        )

    def _hop_text(self, hop: Hop | None) -> str:
        return GAP if hop is None else str(hop.step) if hop.step else f"[{self.graph.type_name(hop.target)}]"

    def _expression(self, path: Path, start: str) -> _Expression:
        text, place = start, path.root.place
        is_spelled = path.root.is_variable and path.root.kind != RootKind.GLOBAL
        arrows: list[str] = []  # what follows a root that is not the runtime's variable
        for hop in path.hops:
            step = hop.step if hop else None
            if step and step.kind == StepKind.THROUGH:
                continue
            if step and step.kind == StepKind.LOCAL:
                text, place, is_spelled, arrows = step.name, step.place, True, []
            elif not is_spelled:
                # Sizes make poor names, and stay in the path.
                if hop and (step or not self.graph.kind(hop.target).is_vague):
                    arrows.append(step.name if step else self.graph.type_name(hop.target))
            elif step and step.kind in (StepKind.DEFAULT, StepKind.FREE_VARIABLE):
                text, place = step.name, place or f"{text}()"
            elif step and step.kind == StepKind.ATTRIBUTE:
                text = f"{text}.{step.name}" if text else step.name
            elif hop is None or hop.source < len(self.graph.blocks):  # else from a local that several threads have
                text += ITEM if hop else GAP
        return _Expression(" → ".join([text, *arrows[-MAX_ARROWS:]]), place)

    def way(self, node: int) -> list[int | None]:
        """The nodes from a root to this one. None stands for the middle of a long way."""
        last, first = np.zeros(2 * NODES_AT_EACH_END, np.int32), np.zeros(NODES_AT_EACH_END, np.int32)
        length = _ends_of_path.run(self.graph.edges.steps, self.reach.parent, int(self.reach.number[node]), last, first)
        last, first = self.reach.node[last], self.reach.node[first]
        if length <= len(last):
            return last[:length][::-1].tolist()
        return [*np.roll(first, -length)[::-1].tolist(), None, *last[:NODES_AT_EACH_END][::-1].tolist()]


@hot_loop
def _ends_of_path(parent: Array, number: int, last: Array, first: Array) -> int:
    """Walks back to the root. `first` is a ring, which ends up with the numbers nearest to it."""
    length = 0
    while number:
        if length < len(last):
            last[length] = number
        first[length % len(first)] = number
        number = parent[number]
        length += 1
    return length
