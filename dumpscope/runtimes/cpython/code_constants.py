"""Tells the strings that the program's code has from those that are its data."""

import numpy as np

from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.census import blocks_of_types, objects_in
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.support.columns import column
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, row_at, sorted_set


class CodeConstants:
    """All names and constants in code. The compiler and `setattr` intern names, so equal ones are one string."""

    def __init__(self, heap: Heap, running_code: Array) -> None:
        reader, blocks, layout = heap.reader, heap.blocks, heap.reader.layout
        self._heap, self._by_row = heap, column(len(blocks.start), bool)
        self._static = np.zeros(0, np.int64)  # the addresses of those that are in no block
        code, functions = (
            objects_in(blocks, blocks_of_types(blocks, heap.types.built_on(name))).address
            for name in ("code", "function")
        )
        code = sorted_set(np.r_[code, reader.gather(functions + layout.function_code), running_code])
        fields = (layout.code.names, layout.code.local_names, layout.code.constants)
        self._add_items(np.concatenate([reader.gather(code + field) for field in fields]))
        # A call's keywords are a tuple among the constants.
        rows = rows_where(lambda rows: self._by_row[rows], len(self._by_row))
        rows = rows[(heap.types.flags & at.IS_TUPLE != 0)[blocks.type[rows]]]
        self._add_items(np.r_[objects_in(blocks, rows).address, self._static])

    def has(self, addresses: Array) -> Array:
        rows = self._heap.object_rows(addresses)
        return np.where(rows >= 0, self._by_row[rows], row_at(self._static, addresses) >= 0)

    def _add_items(self, tuples: Array) -> None:
        reader, static = self._heap.reader, [self._static]
        for _, items in reader.filled(reader.tuple_slots(tuples)):
            rows = self._heap.object_rows(items)
            self._by_row[rows[rows >= 0]] = True
            static.append(items[rows < 0])
        self._static = sorted_set(np.concatenate(static))
