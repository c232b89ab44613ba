"""Every type in the process, found by descending from `object` through each type's table of subclasses."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.binary.files import Binaries
from dumpscope.binary.image import Image
from dumpscope.process.dump import Process
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.detect import Build
from dumpscope.runtimes.cpython.names import name_from_module, type_names
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.support.ranges import Array, row_at, selected, sorted_set

_MOST_STATIC_BUILTINS = 300
_DEEPEST_HIERARCHY = 2000


class Shape(IntEnum):
    """How a type's instances are laid out. Subclasses inherit it."""

    OTHER = 0
    SCALAR = 1  # refers to nothing
    STR = 2
    BYTES = 3
    TUPLE = 4
    LIST = 5
    DICT = 6
    ORDERED_DICT = 7
    SET = 8
    DEQUE = 9
    BYTEARRAY = 10
    ARRAY = 11
    NDARRAY = 12
    TENSOR = 13
    WEAKREF = 14
    MODULE = 15
    TYPE = 16
    RING_QUEUE = 17


_SHAPE_BY_FLAG = {
    at.IS_INT: Shape.SCALAR,
    at.IS_STR: Shape.STR,
    at.IS_BYTES: Shape.BYTES,
    at.IS_TUPLE: Shape.TUPLE,
    at.IS_LIST: Shape.LIST,
    at.IS_DICT: Shape.DICT,
    at.IS_TYPE: Shape.TYPE,
}
# Types written in C, by name, with the sizes that their instances may have.
_SHAPE_BY_NAME = {
    "object": (Shape.SCALAR, range(16, 17)),
    "float": (Shape.SCALAR, range(24, 25)),
    "complex": (Shape.SCALAR, range(32, 33)),
    "OrderedDict": (Shape.ORDERED_DICT, range(112, 113)),
    "set": (Shape.SET, range(200, 201)),
    "frozenset": (Shape.SET, range(200, 201)),
    "deque": (Shape.DEQUE, range(80, 225)),
    "SimpleQueue": (Shape.RING_QUEUE, range(72, 73)),  # until 3.12 it was smaller, and kept a list
    "bytearray": (Shape.BYTEARRAY, range(56, 65)),
    "frozendict": (Shape.DICT, range(56, 57)),
    "array": (Shape.ARRAY, range(64, 65)),
    "ndarray": (Shape.NDARRAY, range(80, 129)),
    "TensorBase": (Shape.TENSOR, range(32, 65)),
    "_TensorBase": (Shape.TENSOR, range(32, 65)),
    "module": (Shape.MODULE, range(56, 129)),
}


@dataclass(frozen=True, eq=False)
class Types:
    """One row per type, sorted by address."""

    address: Array
    names: list[str]
    flags: Array
    size: Array  # tp_basicsize
    item_size: Array
    preheader: Array  # bytes before each instance: the collector's links, a managed dict
    shape: Array
    native_size: Array  # the part of `size` that C code defines; a class adds its slots after it
    is_builtin: Array  # whether that C code is exactly what `shape` describes
    namespace: Array
    is_class: Array  # defined in Python
    native_name: list[str]  # of the nearest of itself and its bases that C code defines
    dict_offset: Array  # tp_dictoffset

    def __len__(self) -> int:
        return len(self.address)

    def index(self, addresses: Array) -> Array:
        return row_at(self.address, addresses)

    def built_on(self, *names: str) -> Array:
        """Which types are one of these C types, or a class derived from one."""
        found = np.zeros(len(self), bool)
        found[[row for name in names for row in self._by_native_name.get(name, ())]] = True
        return found

    @cached_property
    def _by_native_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self.native_name):
            rows[name].append(row)
        return rows

    @property
    def has_tail(self) -> Array:
        """Frames and generators end in a run of references."""
        return (self.shape == Shape.OTHER) & (self.item_size == at.WORD)


class Objects(NamedTuple):
    address: Array
    type: Array  # a row of `Types`
    room: Array  # bytes from `address` to the end of the object's block

    def where(self, rows: Array | slice) -> "Objects":
        return Objects(*selected(self, rows))


def find_types(process: Process, binaries: Binaries, reader: Reader, build: Build, modules: dict[str, int]) -> Types:
    metatype = build.metatype or 0
    root = reader.word(metatype + reader.at.tp_base)
    records = _static_builtin_records(reader, build, root, metatype)
    address = _descendants(reader, records, root, metatype)
    namespace = _field(reader, records, address, reader.at.tp_dict, 0)
    found = zip(address.tolist(), type_names(reader, build, modules, address, namespace), strict=True)
    image = cache(lambda module: Image(module, process, binaries))
    names = [name or name_from_module(process, image, reader, each) for each, name in found]
    flags, size = (
        reader.gather(address + reader.at.tp_flags, np.uint32),
        reader.gather(address + reader.at.tp_basicsize),
    )
    preheader = np.where(flags & at.HAVE_GC, 0 if reader.layout.is_free_threaded else at.GC_HEADER, 0)
    if reader.layout.minor >= 11:
        preheader += np.where(flags & (at.MANAGED_DICT | at.MANAGED_WEAKREF), 2 * at.WORD, 0)
    base = np.minimum(np.searchsorted(address, reader.gather(address + reader.at.tp_base)), len(address) - 1)
    is_class = _defined_in_python(reader, address, flags)
    native = _nearest(base, ~is_class)
    own_shape = _own_shapes(reader, address, names, flags, base, size) * ~is_class
    defining = _nearest(base, (own_shape != Shape.OTHER) | (address == root))
    # What `object` lacks, types written in C may add.
    shape = np.where((address[defining] == root) & (size[native] > size[defining]), Shape.OTHER, own_shape[defining])
    is_builtin = (shape != Shape.OTHER) & (size[native] == size[defining])
    item_size = reader.gather(address + reader.at.tp_itemsize)
    return Types(
        address,
        names,
        flags,
        size,
        item_size,
        preheader,
        shape,
        size[native],
        is_builtin,
        namespace,
        is_class,
        [names[row] for row in native.tolist()],
        reader.gather(address + reader.at.tp_dictoffset),
    )


def _descendants(reader: Reader, records: dict[int, int], root: int, metatype: int) -> Array:
    found = level = np.unique([root, metatype])
    for _ in range(_DEEPEST_HIERARCHY):
        tables = _field(reader, records, level, reader.at.tp_subclasses, at.WORD)
        references = reader.items(tables[reader.has_flag(tables, at.IS_DICT)]).value
        level = sorted_set(reader.gather(references + reader.at.weakref_object))
        level = level[row_at(found, level) < 0]
        size = reader.gather(level + reader.at.tp_basicsize)
        level = level[reader.has_flag(level, at.IS_TYPE) & (size >= reader.at.body) & (size < 1 << 24)]
        if not len(level):
            break
        found = np.sort(np.r_[found, level])
    return found


def _static_builtin_records(reader: Reader, build: Build, root: int, metatype: int) -> dict[int, int]:
    """From 3.12 the interpreter keeps each builtin type's dict and subclasses. By type: where that dict is kept."""
    offset = reader.layout.static_type_dict
    if offset is None:
        return {}
    words = offset // at.WORD + 3
    # The records begin with those of `object` and `type`.
    first = np.flatnonzero((build.words[:-words] == root) & (build.words[words:] == metatype))
    first = first[reader.has_flag(reader.gather(build.address[first] + offset), at.IS_DICT)]
    if not len(first):
        return {}
    rows = np.arange(first[0], min(first[0] + _MOST_STATIC_BUILTINS * words, len(build.words)))
    rows = rows[reader.has_flag(build.words[rows], at.IS_TYPE)][::-1]
    return dict(zip(build.words[rows].tolist(), (build.address[rows] + offset).tolist(), strict=True))


def _field(reader: Reader, records: dict[int, int], address: Array, in_type: int, in_record: int) -> Array:
    where = address + in_type
    if records:
        kept_apart = reader.gather(address + reader.at.tp_flags) & at.STATIC_BUILTIN != 0
        where[kept_apart] = [records.get(each, 0) + in_record for each in address[kept_apart].tolist()]
    return reader.gather(where)


def _defined_in_python(reader: Reader, address: Array, flags: Array) -> Array:
    """A class statement gives every class the same destructor, which makes it the commonest by far."""
    is_heap = flags & at.HEAP_TYPE != 0
    destructor = reader.gather(address + reader.at.tp_dealloc)
    values, counts = np.unique(destructor[is_heap], return_counts=True)
    return is_heap & (destructor == (values[counts.argmax()] if len(values) else 0))


def _own_shapes(reader: Reader, address: Array, names: list[str], flags: Array, base: Array, size: Array) -> Array:
    shape = np.zeros(len(address), np.int8)
    for flag, value in _SHAPE_BY_FLAG.items():
        shape[(flags & flag != 0) & (flags[base] & flag == 0)] = value
    for row, name in enumerate(names):
        if name in _SHAPE_BY_NAME and int(size[row]) - reader.layout.growth in _SHAPE_BY_NAME[name][1]:
            shape[row] = _SHAPE_BY_NAME[name][0]
    # References and both kinds of proxy share a destructor.
    destructor = reader.gather(address + reader.at.tp_dealloc)
    is_reference = np.array([name in ("ReferenceType", "weakref") for name in names], bool) & (
        flags & at.HEAP_TYPE == 0
    )
    shape[np.isin(destructor, destructor[is_reference])] = Shape.WEAKREF
    return shape


def _nearest(base: Array, wanted: Array) -> Array:
    """For each type, itself or its nearest ancestor that is wanted."""
    found = np.where(wanted, np.arange(len(base)), base)
    for _ in range(_DEEPEST_HIERARCHY.bit_length()):  # each round doubles the distance covered
        found = found[found]
    return found
