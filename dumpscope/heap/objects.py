"""What a runtime tells the graph about its objects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Edges
from dumpscope.heap.naming import Root, Step
from dumpscope.report.holders import Reason
from dumpscope.support.ranges import Array, Ranges


class OverLimit(Exception):
    """The graph has more nodes and edges than --graph-limit allows."""


@dataclass(frozen=True, eq=False)
class ObjectTypes:
    names: list[str]
    kind: Array  # a TypeKind
    has_pointers: Array  # whether an instance's words may be native pointers. Those of a string are only data.
    size: Array | None = None  # after its header, of the part of an instance that can have pointers. 0: it varies.


class Fields(NamedTuple):
    """The words that an extension's C code keeps in its objects."""

    row: Array
    value: Array
    following: Array  # the word after it


class Kept(NamedTuple):
    """What one holder keeps of a runtime's objects."""

    bytes: int
    counts: Array  # by type
    of_types: Callable[[Array], Array]  # from a flag for each type to sorted rows
    # These three take rows.
    holds: Callable[[Array], Array]
    retained: Callable[[Array], Array]
    is_exact: Callable[[Array], Array]  # whether the program can reach it, and not only native code
    way: Array  # the rows that most of the bytes pass through: those on the path to the holder, then those in it
    steps: list[str]  # the names on that path
    native_classes: dict[str, int]  # how many instances it keeps of each


@dataclass(frozen=True, eq=False, kw_only=True)
class ObjectGraph:
    """Every array goes by row of `blocks`. So do edges and roots, which lead only to objects."""

    runtime: str
    blocks: Allocations
    type: Array  # an index into `types`, where the block is an object
    types: ObjectTypes
    edges: Edges
    roots: list[Root]  # of those that name one object, the first gives its name
    # The functions are called for a few rows only.
    step: Callable[[int, int], Step | None]  # from an object to one that it refers to
    texts: Callable[[Array], list[str | None]]  # each string's contents, for --include-contents
    previews: Callable[[Array], list[str | None]] | None = None  # of strings and numbers. None: `texts`.
    # Where in a container some items are. The last argument allows a key's text.
    slots: Callable[[int, Array, bool], list[str | None]] = lambda *_: []
    explain: Callable[[Kept], list[Reason]] | None = None
    extent: Ranges = field(default_factory=Ranges.of)  # the runtime's own heaps. No word in them is a root.
    # The object that each block is or is part of, or -1 for a block that C code uses. None: each is an object.
    owner: Array | None = None
    header: Array | None = None  # bytes in the block before the object's address
    # Objects that no variable leads to, and that count more references than were found: C code holds them, or did.
    held_natively: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    numbers: tuple[Array, Array] | None = None  # the rows and values of integers that could be addresses
    fields: Fields | None = None
    state: Ranges = field(default_factory=Ranges.of)  # the runtime's own variables and tables
    partial: bool = False

    def addresses(self, rows: Array) -> Array:
        return self.blocks.start[rows] + (0 if self.header is None else self.header[rows])
