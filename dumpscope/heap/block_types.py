"""A native block's type: its C++ class if it starts with a vtable pointer, else its shape or its size."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.naming import TypeKind
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.shapes import SHAPE_NAMES
from dumpscope.support.parallel import in_steps
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import KIB, size

EXACT_SIZES = KIB  # larger blocks are grouped by powers of two
SIZES = EXACT_SIZES // 8 + 64
UNTYPED = SIZES + len(SHAPE_NAMES)
MAX_VTABLES = 20_000


class BlockTypes(NamedTuple):
    type: Array  # by block. The others go by type.
    names: list[str]
    kinds: Array


class BlockClasses(NamedTuple):
    type: Array  # by block, and 0 where it has no class
    names: list[str]  # of the types from UNTYPED on


def block_classes(blocks: Allocations, symbols: Symbols, length: int) -> BlockClasses:
    """Padded to that length."""
    types: Array = np.zeros(length, np.uint8)
    by_vtable, by_name = dict[int, int](), dict[str, int]()
    for rows, first_words in in_steps(partial(_into_modules, symbols, blocks), len(blocks)):
        which, vtables = pd.factorize(first_words, sort=True)
        fresh = [vtable for vtable in vtables.tolist() if vtable not in by_vtable][: MAX_VTABLES - len(by_vtable)]
        for vtable, name in zip(fresh, symbols.classes_of(np.array(fresh, np.int64)) if fresh else (), strict=True):
            by_vtable[vtable] = by_name.setdefault(name, UNTYPED + len(by_name)) if name else 0
        if UNTYPED + len(by_name) > np.iinfo(types.dtype).max:
            types = types.astype(np.int16)
        types[rows] = np.array([by_vtable.get(vtable, 0) for vtable in vtables.tolist()], types.dtype)[which]
    return BlockClasses(types, list(by_name))


def block_types(classes: BlockClasses, costs: Array) -> BlockTypes:
    """Fills in the column of classes, by size where a block has none."""
    names = [f"chunks of {size(8 * step)}" for step in range(EXACT_SIZES // 8 + 1)]
    names += [f"chunks of {size(1 << bits >> 1)} to {size(1 << bits)}" for bits in range(1, 64)]
    for rows, by_size in in_steps(lambda rows: (rows, _by_size(costs[rows])), len(costs)):
        np.maximum(classes.type[rows], by_size, out=classes.type[rows])
    counts = [SIZES, len(SHAPE_NAMES), len(classes.names)]
    kinds = np.repeat(np.array([TypeKind.SIZE, TypeKind.SHAPE, TypeKind.CLASS], np.uint8), counts)
    return BlockTypes(classes.type, [*names, *SHAPE_NAMES, *classes.names], kinds)


def add_shapes(types: Array, shapes: Array) -> None:
    """A shape tells more than a size, and less than a class."""
    np.copyto(types[: len(shapes)], shapes + (SIZES - 1), where=(shapes > 0) & (types[: len(shapes)] < SIZES))


def _by_size(sizes: Array) -> Array:
    types, large = (sizes >> 3).astype(np.uint8), np.flatnonzero(sizes > EXACT_SIZES)
    types[large] = EXACT_SIZES // 8 + np.frexp(sizes[large])[1]
    return types


def _into_modules(symbols: Symbols, blocks: Allocations, step: slice) -> tuple[Array, Array]:
    """The blocks whose first word points into a module, and those words."""
    words = symbols.memory.gather(blocks.start[step])
    # Most are null or point into the same heap, where no module lies.
    below, above = _gap_around(symbols.modules, int(blocks.start[step.start]))
    rows = np.flatnonzero(((words < below) & (words > 0)) | (words >= above))
    rows = rows[symbols.modules.index(words[rows]) >= 0]
    return step.start + rows, words[rows]


def _gap_around(modules: Ranges, address: int) -> tuple[int, int]:
    row = int(np.searchsorted(modules.end, address, "right"))
    return int(modules.end[row - 1]) if row else 0, int(modules.start[row]) if row < len(modules) else 1 << 62
