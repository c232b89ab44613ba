"""Spells the shortest path from a root to a node."""

import re
from itertools import groupby

import numpy as np

from dumpscope.model.compiled import hot_loop
from dumpscope.model.graph import ObjectGraph
from dumpscope.model.ranges import Array
from dumpscope.model.text import clean_name
from dumpscope.passes.retention.dominators import ROOT, Edges, shortest_referrers
from dumpscope.passes.retention.native import NATIVE

STEPS_AT_EACH_END = 8
GAP = "…"
_ROOT_NAME = re.compile(r"(?:module|static|global|local) (.+?)(?: of (.+))?")


@hot_loop
def _ends_of_path(referrer: Array, node: int, last: Array, first: Array) -> int:
    """Walks back to the root. `first` is a ring, which ends up with the nodes nearest to it."""
    length = 0
    while node != ROOT:
        if length < len(last):
            last[length] = node
        first[length % len(first)] = node
        node = referrer[node]
        length += 1
    return length


class Paths:
    def __init__(self, graph: ObjectGraph) -> None:
        self.graph, self._edges = graph, Edges(graph.edge_start, graph.edge_target)
        self.referrer = shortest_referrers(self._edges, graph.roots)
        self._labels: dict[int, str | None] = {}

    def label(self, node: int) -> str | None:
        """The name by which a node is reached, if it has one."""
        if node not in self._labels:
            self._labels[node] = self._read_label(node)
        return self._labels[node]

    def _read_label(self, node: int) -> str | None:
        if self.referrer[node] == ROOT:
            return self.graph.root_name(int(np.argmax(self.graph.roots == node)))
        return self.graph.edge_name(int(self.referrer[node]), node)

    def is_anonymous_root(self, node: int) -> bool:
        """A thread or a handle, which says nothing of what it holds."""
        return self.referrer[node] == ROOT and not _ROOT_NAME.fullmatch(self.label(node) or "")

    def describe(self, node: int) -> tuple[str, list[str]]:
        """An expression for the node, and its path. A run of like steps, as along a list, is one step."""
        root, *steps = (
            GAP if each is None else self.label(each) or f"[{self.graph.type_names[self.graph.type[each]]}]"
            for each in self._nodes(node)
        )
        folded: list[str] = []
        for step, run in groupby(steps):
            repeats = len(list(run))
            if folded[-2:] != [step, GAP] and [step, *folded[-1:]] != [GAP, GAP]:
                folded += [step, GAP] if repeats > 2 else [step] * repeats
        return self._expression(root, folded), [root, *folded]

    def _nodes(self, node: int) -> list[int | None]:
        last, first = np.zeros(2 * STEPS_AT_EACH_END, np.int32), np.zeros(STEPS_AT_EACH_END, np.int32)
        length = _ends_of_path.run(self._edges.steps, self.referrer, node, last, first)
        if length <= len(last):
            return last[:length][::-1].tolist()
        return [*np.roll(first, -length)[::-1].tolist(), None, *last[:STEPS_AT_EACH_END][::-1].tolist()]

    def _expression(self, root: str, steps: list[str]) -> str:
        found = _ROOT_NAME.fullmatch(root)
        text, place = found.groups() if found else (root, None)
        if self.graph.runtime == NATIVE:  # sizes make poor names, and stay in the path
            steps = [step for step in steps if step != GAP and not step.startswith("[chunks of ")][-3:]
        for step in steps:
            if self.graph.runtime == NATIVE or not found:
                text += f" → {step[1:-1] if step.startswith('[') else step}"
            else:
                text += "[…]" if step.startswith("[") else step if step == GAP else f".{step}"
        return clean_name(f"{text} in {place}" if place else text)
