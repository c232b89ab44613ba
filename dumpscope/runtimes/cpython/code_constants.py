"""Tells the strings that the program's code has from those that are its data."""

import numpy as np
import pandas as pd

from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.census import blocks_of_types, objects_in
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.support.columns import column
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, row_at, selected


class CodeConstants:
    """All names and constants in code. The compiler and `setattr` intern names, so equal ones are one string."""

    def __init__(self, heap: Heap, running_code: Array) -> None:
        reader, blocks, layout = heap.reader, heap.blocks, heap.reader.layout
        self._heap, self._by_row = heap, column(len(blocks.start) + 1, bool)  # the last is for the row -1
        self._static = np.zeros(0, np.int64)  # the addresses of those that are in no block
        objects = objects_in(blocks, blocks_of_types(blocks, heap.types.built_on("code", "function")))
        is_code = heap.types.built_on("code")[objects.type]
        of_functions = reader.gather(objects.address[~is_code] + layout.function_code)
        code = pd.unique(np.r_[objects.address[is_code], of_functions, running_code])
        fields = (layout.code.names, layout.code.local_names, layout.code.constants)
        self._add_items(np.concatenate([reader.gather(code + field) for field in fields]))
        # A call's keywords are a tuple among the constants.
        rows = rows_where(lambda rows: self._by_row[rows], len(blocks.start))
        rows = rows[(heap.types.flags & at.IS_TUPLE != 0)[blocks.type[rows]]]
        self._add_items(np.r_[objects_in(blocks, rows).address, self._static])

    def has(self, addresses: Array) -> Array:
        rows = self._heap.object_rows(addresses)
        return np.where(rows >= 0, self._by_row[rows], row_at(self._static, addresses) >= 0)

    def _add_items(self, tuples: Array) -> None:
        reader, static = self._heap.reader, [self._static]
        for _, items in reader.filled(reader.tuple_slots(tuples)):
            rows = self._heap.object_rows(items)
            self._by_row[rows] = True
            static += selected([items], rows < 0)
        self._static = np.sort(pd.unique(np.concatenate(static)))
