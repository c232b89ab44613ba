"""Small questions about the graph's nodes: which is where, and what refers to what."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.heap.naming import StepKind, TypeKind
from dumpscope.heap.paths import Paths
from dumpscope.heap.retention import Retention
from dumpscope.heap.typed.declared import declared_graph
from dumpscope.report.answers import PathStep, Thing, Things
from dumpscope.support.compiled import hot_loop
from dumpscope.support.parallel import in_steps
from dumpscope.support.ranges import Array, hex_address
from dumpscope.support.text import clean_name

MAX_NAMED = 1000  # each name is read by itself
MAX_PREVIEW = 60
_SEEN, _KEEPS = 1, 2


class Neighbours(NamedTuple):
    node: Array
    keeps: Array


class Nodes:
    def __init__(self, retention: Retention) -> None:
        self.retention, self.graph, self.paths, self.tree = retention, retention.graph, retention.paths, retention.tree
        self.kin: dict[str, set[str]] = {}  # the types whose blocks hold a type that has none of its own
        if walk := retention.holders.typed:
            self.graph = declared = declared_graph(self.graph, walk)
            self.paths, self.kin = Paths(declared), declared.kin
        self.with_contents = retention.options.include_contents

    def at(self, address: int) -> int | None:
        """The object or native block that the address is in, or that owns the block which it is in."""
        block = int(self.graph.blocks.index(np.array([address]))[0])
        return None if block < 0 else block if self.graph.owner is None else int(self.graph.owner[block])

    @cached_property
    def counts(self) -> Array:
        """By type."""
        types, size, count = self.graph.type, self.graph.size, len(self.graph.type_names)
        parts = in_steps(lambda rows: np.bincount(types[rows][size[rows] > 0], minlength=count), len(types))
        return sum(parts, np.zeros(count, np.int64))

    def of_types(self, kinds: list[int]) -> Array:
        is_one = self.graph.type == kinds[0]
        for kind in kinds[1:]:
            is_one |= self.graph.type == kind
        return np.flatnonzero(is_one & (self.graph.size > 0))

    def retained(self, nodes: Array) -> Array:
        """Zero where nothing reaches the node."""
        number = self.tree.number[nodes]
        return self.tree.retained[number] * (number > 0)

    def largest(self, nodes: Array, count: int) -> Array:
        """Places in `nodes`."""
        weight = np.maximum(self.retained(nodes), self.graph.size[nodes])
        places = np.arange(len(nodes))
        if len(nodes) > count:
            least = np.partition(weight, -count)[-count]
            places = np.r_[np.flatnonzero(weight > least), np.flatnonzero(weight == least)[:count]][:count]
        return places[np.argsort(-weight[places], kind="stable")]

    def references(self, node: int) -> Neighbours:
        edges = self.graph.edges.of(node)
        return self._distinct(self.graph.edges.target[edges], self.paths.reach.is_outdone[edges])

    def referrers(self, node: int) -> Neighbours:
        """A root has no address, and is not among them."""
        edges = np.flatnonzero(self.graph.edges.target == node)
        sources = self.graph.edges.sources(edges)
        is_object = sources < len(self.graph.blocks)
        is_dead = self.paths.reach.number[sources] == 0
        return self._distinct(sources[is_object], (self.paths.reach.is_outdone[edges] | is_dead)[is_object])

    def _distinct(self, nodes: Array, is_outdone: Array) -> Neighbours:
        state, distinct = np.zeros(len(self.graph.size), np.uint8), np.empty_like(nodes)
        distinct = distinct[: _first_of_each.run(len(nodes), nodes, is_outdone, state, distinct)]
        return Neighbours(distinct, state[distinct] == _KEEPS)

    def vias(self, source: int, targets: Array) -> list[str | None]:
        """The field or slot by which one node refers to each of some others."""
        graph, runtime = self.graph, self.graph.runtime_of(source)
        found: list[str | None] = [None] * len(targets)
        if runtime is None:
            found = self._offsets(source, targets)
        elif len(places := np.flatnonzero(graph.among(runtime, targets))):
            row = int(runtime.rows(np.array([source]))[0])
            slots = runtime.objects.slots(row, runtime.rows(targets[places]), self.with_contents)
            for place, slot in zip(places.tolist(), slots, strict=False):
                found[place] = slot
        if graph.kind(source) != TypeKind.SIZE:
            unnamed = (place for place, via in enumerate(found[:MAX_NAMED]) if via is None or runtime is None)
            for place in unnamed:
                step = graph.step(source, int(targets[place]))
                found[place] = (
                    str(step) if step and step.kind not in (StepKind.THROUGH, StepKind.OFFSET) else found[place]
                )
        return found

    def _offsets(self, source: int, targets: Array) -> list[str | None]:
        blocks, memory = self.graph.blocks, self.graph.memory
        pointed = blocks.index(memory.words(blocks.start[source], blocks.size[source]).astype(np.int64))
        places = np.flatnonzero(pointed >= 0)[::-1]
        offset = dict(zip(pointed[places].tolist(), (places * memory.word_size).tolist(), strict=True))
        return [f"+{offset[target]:#x}" if target in offset else None for target in targets.tolist()]

    def vias_to(self, sources: Array, target: int) -> list[str | None]:
        named = [self.vias(source, np.array([target]))[0] for source in sources[:MAX_NAMED].tolist()]
        return named + [None] * (len(sources) - len(named))

    def previews(self, nodes: Array) -> list[str | None]:
        if not self.with_contents:
            return [None] * len(nodes)
        return [None if text is None else clean_name(text, MAX_PREVIEW) for text in self.graph.previews(nodes)]

    def things(self, nodes: Array) -> list[Thing]:
        columns = self.graph.addresses(nodes), self.graph.size[nodes], self.retained(nodes)
        rows = zip(nodes.tolist(), *(column.tolist() for column in columns), self.previews(nodes), strict=True)
        return [
            Thing(hex_address(address), self.graph.type_name(node), size, retained or None, preview=preview)
            for node, address, size, retained, preview in rows
        ]

    def around(self, node: int, count: int) -> tuple[Things, Things]:
        """Its largest referrers, and the largest of what it refers to."""
        sides = []
        for is_incoming, (nodes, keeps) in ((True, self.referrers(node)), (False, self.references(node))):
            places = self.largest(nodes, count)
            things = self.things(nodes[places])
            vias = self.vias_to(nodes[places], node) if is_incoming else self.vias(node, nodes[places])
            for thing, via, counts in zip(things, vias, keeps[places].tolist(), strict=True):
                thing.via, thing.keeps = via, counts
            sides.append(Things(len(nodes), things))
        return sides[0], sides[1]

    def path(self, node: int) -> list[PathStep]:
        if not self.paths.reach.number[node]:
            return []
        root, hops = self.paths.to(node)
        first = next((hop.source for hop in hops if hop), node)
        steps = [self._step(str(root), first)]
        for hop in hops:
            is_from_object = hop and hop.source < len(self.graph.blocks)
            (via,) = self.vias(hop.source, np.array([hop.target])) if hop and is_from_object else [None]
            steps.append(self._step(via, hop.target) if hop else PathStep("…"))
        return steps

    def _step(self, via: str | None, node: int) -> PathStep:
        if node >= len(self.graph.blocks):
            return PathStep(via)
        return PathStep(via, self.graph.type_name(node), self.address(node))

    def address(self, node: int) -> str:
        return hex_address(self.graph.addresses(np.array([node]))[0])

    def holder(self, node: int) -> str | None:
        holders = self.retention.holders
        place = int(holders.places(np.array([node]))[0])
        return None if place < 0 else holders.listed[place].name


@hot_loop
def _first_of_each(nodes: Array, is_outdone: Array, state: Array, distinct: Array) -> int:
    count = 0
    for place in range(len(nodes)):
        node = nodes[place]
        if not state[node]:
            distinct[count] = node
            count += 1
        state[node] = max(state[node], _SEEN if is_outdone[place] else _KEEPS)
    return count
