"""The table of objects, in the order of their ids, and their fields' values."""

import numpy as np

from dumpscope.ingest.hprof.classes import Classes, Field
from dumpscope.ingest.hprof.records import CLASS, INSTANCE, OBJECT_ARRAY, VALUE_ARRAY, Records
from dumpscope.support.columns import Growing
from dumpscope.support.parallel import computed, gathered, in_steps, rows_where
from dumpscope.support.ranges import Array, row_at

MAX_TEXT_LENGTH = 1000
CHAR = 5


class Objects:
    """A class is an object too. `item` is where each is in the file."""

    def __init__(self, records: Records) -> None:
        self.records, items, data = records, records.items, records.data
        self.classes = Classes(records, items[rows_where(lambda rows: data[items[rows]] == CLASS, len(items))])
        self.root_items = items[rows_where(lambda rows: ~_is_object(data[items[rows]]), len(items))]
        found = Growing(len(items), np.int64)
        for part in in_steps(lambda rows: items[rows][_is_object(data[items[rows]])], len(items)):
            found.add(part)
        unsorted = found.values
        ids = computed(lambda rows: records.ids(unsorted[rows] + 1), len(unsorted), np.int64)
        order = np.argsort(ids, kind="stable")  # quick, since they come in long runs
        self.id = gathered(ids, order)
        self.item = gathered(unsorted, order)
        self.type = computed(self._types, len(order), np.int32)
        self.data_length = np.zeros(len(self.classes.all), np.int64)  # by type: the most that an instance has
        for rows in in_steps(lambda rows: rows.start + np.flatnonzero(self.tags(rows) == INSTANCE), len(order)):
            np.maximum.at(self.data_length, self.type[rows], self._instance_lengths(rows))

    def __len__(self) -> int:
        return len(self.id)

    def tags(self, rows: Array | slice) -> Array:
        return self.records.data[self.item[rows]]

    def lengths(self, rows: Array | slice) -> Array:
        """Of arrays."""
        return self.records.numbers(self.item[rows] + 5 + self.records.width, 4)

    def find(self, ids: Array) -> Array:
        """Rows, or -1."""
        return np.where(ids != 0, row_at(self.id, ids), -1)

    def instances(self, wanted: Array) -> Array:
        """From a flag for each type to rows."""
        found = rows_where(lambda rows: wanted[self.type[rows]], len(self) if self.data_length[wanted].any() else 0)
        return found[self.tags(found) == INSTANCE]

    def fields(self, kind: int) -> list[Field]:
        return self.classes.fields(kind, int(self.data_length[kind]))

    def values(self, rows: Array, name: str) -> Array:
        """A field of each, unsigned. It is 0 where the row is -1, or has no such field."""
        found, places = np.zeros(len(rows), np.int64), np.flatnonzero(rows >= 0)
        places = places[self.tags(rows[places]) == INSTANCE]
        places = places[np.argsort(self.type[rows[places]], kind="stable")]
        kinds, firsts = np.unique(self.type[rows[places]], return_index=True)
        for kind, own in zip(kinds.tolist(), np.split(places, firsts[1:]), strict=False):
            # The last is the superclass's, which a subclass may have hidden.
            for field in [each for each in self.fields(kind) if each.name == name][-1:]:
                size = int(self.records.value_size[field.type])
                own = own[self._instance_lengths(rows[own]) >= field.offset + size]
                found[own] = self.records.numbers(self.data_starts(rows[own]) + field.offset, size)
        return found

    def follow(self, rows: Array, name: str) -> Array:
        return self.find(self.values(rows, name))

    def data_starts(self, rows: Array) -> Array:
        """Of an instance's fields, or of the items of an array of objects."""
        return self.item[rows] + 9 + 2 * self.records.width

    def texts(self, rows: Array) -> list[str | None]:
        """What each String or char[] holds."""
        is_string = np.array([name == "java.lang.String" for name in self.classes.names] + [False])
        is_string = is_string[np.where(rows < 0, -1, self.type[rows])]
        arrays = np.where(is_string, self.follow(rows, "value"), rows).tolist()
        coders = np.where(is_string, self.values(rows, "coder"), -1).tolist()
        return [self._text(row, coder) if row >= 0 else None for row, coder in zip(arrays, coders, strict=True)]

    def _text(self, row: int, coder: int) -> str | None:
        records, at = self.records, int(self.item[row]) + 5 + self.records.width
        if records.data[self.item[row]] != VALUE_ARRAY or (records.data[at + 4] != CHAR and coder < 0):
            return None
        count, is_wide = min(records.number(at, 4), MAX_TEXT_LENGTH), records.data[at + 4] == CHAR
        # The bytes of a String are in the machine's order, which the file does not give.
        encoding = "utf-16-be" if is_wide else "utf-16-le" if coder else "latin-1"
        return records.buffer[at + 5 : at + 5 + count * (2 if is_wide else 1)].decode(encoding, "replace")

    def _instance_lengths(self, rows: Array) -> Array:
        return self.records.numbers(self.data_starts(rows) - 4, 4)

    def _types(self, rows: slice) -> Array:
        records, classes, tag = self.records, self.classes, self.tags(rows)
        body = self.item[rows] + 5 + records.width
        kind = classes.types_of(records.ids(body + 4 * (tag == OBJECT_ARRAY)))
        is_values = tag == VALUE_ARRAY
        kind[is_values] = classes.of_values[records.data[body[is_values] + 4]]
        kind[tag == CLASS] = classes.mirror
        return kind


def _is_object(tag: Array) -> Array:
    return (tag >= CLASS) & (tag <= VALUE_ARRAY)
