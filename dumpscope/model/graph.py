"""What a runtime's pass tells the retention pass about its objects."""

from collections.abc import Callable
from dataclasses import dataclass

from dumpscope.model.ranges import Array


@dataclass(frozen=True, eq=False)
class ObjectGraph:
    """Node `n` refers to `edge_target[edge_start[n]:edge_start[n + 1]]`."""

    runtime: str
    address: Array  # int64, sorted
    size: Array  # of a type that can hold their sum: the node's own bytes, with the buffers that it alone owns
    type: Array  # an index into `type_names`
    type_names: list[str]
    edge_start: Array  # one more than there are nodes
    edge_target: Array  # int32
    roots: Array  # int32 nodes, those with the most telling names first, and conservative ones ("thread 12") last
    # The three functions are called for a few nodes only. Names never hold the program's data.
    root_name: Callable[[int], str]  # by position in `roots`: "module __main__", "static field", "thread 12"
    edge_name: Callable[[int, int], str | None]  # (source, target): a variable or attribute, where it has a name
    texts: Callable[[Array], list[str | None]]  # each string node's contents, for --include-contents
    untyped: int = 0  # the types below this index only tell a size
