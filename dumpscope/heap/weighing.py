"""Weighs the pointers that a scan finds beside a runtime.

A word in an object's own fields is better evidence than one in a native block, and a word in its contents is worse.
"""

from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Pairs, Strength
from dumpscope.heap.graph import Placed
from dumpscope.heap.lookup import Pointers
from dumpscope.heap.naming import TypeKind
from dumpscope.support.compiled import tight_loop
from dumpscope.support.ranges import Array
from dumpscope.support.searching import last_near

_CLASSES = (TypeKind.CLASS, TypeKind.OWN_CLASS)
_FIELD, _POINTER, _INTERIOR, _DATA = map(int, (Strength.FIELD, Strength.POINTER, Strength.INTERIOR, Strength.DATA))
_NOWHERE = -1


class _Tables(NamedTuple):
    # By node: the object that it is or is part of, and that object's type, or -1 for a native block.
    owner: Array
    type: Array
    # By type.
    has_pointers: Array
    is_extension: Array


class Weigher:
    def __init__(self, blocks: Allocations, runtimes: list[Placed], owner: Array, kind: Array) -> None:
        types = [each.objects.types for each in runtimes]
        has_pointers = np.concatenate([each.has_pointers for each in types])
        is_extension = np.isin(np.concatenate([each.kind for each in types]), _CLASSES)
        self._blocks, self._runtimes, self._tables = blocks, runtimes, _Tables(owner, kind, has_pointers, is_extension)

    def pairs(self, pointers: Pointers) -> Pairs:
        """It writes over the pointers, which must be in address order."""
        blocks, source = self._blocks, np.empty(len(pointers.address), np.int32)
        steps = len(blocks) + len(source)
        _find_sources.run(steps, blocks.start, blocks.size, pointers.address, source)
        for objects, node, _ in self._runtimes:
            if objects.types.size is not None and len(node):
                assert objects.header is not None
                rows = node, objects.type, objects.header
                _drop_stale.run(steps, blocks.start, rows, objects.types.size, pointers.address, source)
        pairs = Pairs(source, pointers.target, pointers.strength)
        return pairs.where(slice(_weigh.run(steps, self._tables, pairs)))


@tight_loop
def _find_sources(start: Array, size: Array, addresses: Array, sources: Array) -> None:
    node = 0
    for place in range(len(addresses)):
        node = last_near(start, addresses[place], node)
        sources[place] = node if 0 <= addresses[place] - start[node] < size[node] else _NOWHERE


@tight_loop
def _drop_stale(start: Array, rows: tuple[Array, ...], fixed_size: Array, addresses: Array, sources: Array) -> None:
    """Past the part of an object that can have pointers lie its numbers, or what an earlier object left there."""
    (nodes, types, headers), row = rows, 0
    for place in range(len(addresses)):
        node = sources[place]
        if node != _NOWHERE:
            row = last_near(nodes, node, row)
            size = fixed_size[types[row]] if nodes[row] == node and types[row] >= 0 else 0
            if 0 < size <= addresses[place] - start[node] - headers[row]:
                sources[place] = _NOWHERE


@tight_loop
def _weigh(tables: _Tables, pairs: Pairs) -> int:
    """Keeps the pairs that tell something new, each from its source's owner. Returns their number."""
    (owners, kinds, has_pointers, is_extension), (sources, targets, strengths), kept = tables, pairs, 0
    for place in range(len(sources)):
        source, target, strength = sources[place], targets[place], int(strengths[place])
        if source == _NOWHERE or owners[source] == target:
            continue
        kind = kinds[source]
        if kind >= 0:
            if owners[source] != source or not has_pointers[kind]:
                strength = _DATA
            elif kinds[target] >= 0:  # the runtime has told of those between objects
                continue
            elif strength == _POINTER:
                strength = _FIELD
            else:  # an extension's object may point into a buffer that it aligned. The runtime's own do not.
                strength = _POINTER if is_extension[kind] else _INTERIOR
        sources[kept], targets[kept], strengths[kept] = owners[source], target, strength
        kept += 1
    return kept
