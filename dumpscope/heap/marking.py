"""What some nodes lead to. Where no paths are wanted, this takes a byte for each node and goes in address order."""

import numpy as np

from dumpscope.heap.edges import Edges, Strength
from dumpscope.support.columns import column
from dumpscope.support.compiled import tight_loop
from dumpscope.support.ranges import Array


def mark_onward(edges: Edges, is_marked: Array, weakest: Strength) -> None:
    """Also marks all that the marked nodes lead to, by edges of at least that strength."""
    _sweep.run(edges.steps, edges, is_marked, int(weakest), column(edges.nodes, np.int32))


@tight_loop
def _sweep(edges: Edges, is_marked: Array, weakest: int, stack: Array) -> None:
    """A node that is marked ahead of the sweep waits for it. Only one behind it goes on the stack."""
    start, targets, strength = edges
    for swept in range(len(start) - 1):
        if not is_marked[swept]:
            continue
        stack[0], height = swept, 1
        while height:
            height -= 1
            node = stack[height]
            for edge in range(start[node], start[node + 1]):
                target = targets[edge]
                if not is_marked[target] and strength[edge] <= weakest:
                    is_marked[target] = True
                    if target < swept:
                        stack[height], height = target, height + 1
