"""The data of numpy arrays and of torch tensors on the CPU."""

from typing import NamedTuple

import numpy as np

from dumpscope.runtimes.cpython.layout import WORD
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.slots import Slots
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.ranges import Array

MOST_DIMENSIONS = 64

# PyArrayObject and PyArray_Descr
_DATA, _NDIM, _DIMENSIONS, _BASE, _DESCRIPTOR, _FLAGS, _OWNS_DATA = 16, 24, 32, 48, 56, 64, 4
_KIND, _ITEM_SIZE_V1, _ALIGNMENT_V1, _ITEM_SIZE_V2 = 24, 32, 36, 40
_NUMBER_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "V": "void"}
_OTHER_KINDS = {"b": "bool", "O": "object", "M": "datetime64", "m": "timedelta64", "T": "StringDType"}

# c10::TensorImpl. The fields after its pointer to the Python object keep their order from release to release.
_IMPL_POINTERS = (16, 24)  # in the Python object; older releases put a flag first
_PYOBJECT_SLOTS = range(40, 80, WORD)
_SIZES_FROM_SLOT, _NUMEL_FROM_SLOT, _DTYPE_FROM_SLOT, _INLINE_DIMENSIONS = 8, 104, 112, 5
_AUTOGRAD_FIELDS = range(WORD, 8 * WORD, WORD)  # the gradient is one of them
# c10::StorageImpl, from its data pointer
_DEVICE, _STORAGE_BYTES, _CPU = 24, 32, 0
_TORCH_DTYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *("complex32", "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16"),
)
_TORCH_ITEM_SIZES = (1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2)


class Buffers(NamedTuple):
    row: Array  # of the object that refers to the buffer
    start: Array
    bytes: Array
    dtype: Array  # see `dtype_name`
    ndim: Array
    dimensions: Array  # the address of the shape
    elements: Array

    def where(self, rows: Array) -> "Buffers":
        return Buffers(*(column[rows] for column in self))


def find_buffers(reader: Reader, types: Types, objects: Objects) -> Buffers:
    """Sorted so that, of those who share a buffer, the one with the best claim to it comes first."""
    shape = types.shape[objects.type]
    arrays = _arrays(reader, objects, np.flatnonzero(shape == Shape.NDARRAY))
    tensors = _tensors(reader, objects, np.flatnonzero(shape == Shape.TENSOR))
    tensors = tensors.where(np.argsort(-tensors.elements, kind="stable"))
    found = Buffers(*map(np.concatenate, zip(arrays, tensors, strict=True)))
    return found.where((found.start > 0) & (found.bytes > 0) & (found.bytes < 1 << 47))


def dtype_name(code: int) -> str | None:
    """A numpy dtype is coded as its item size and kind, and a torch dtype as its negated number, less one."""
    if code < 0:
        return _TORCH_DTYPES[-code - 1] if -code <= len(_TORCH_DTYPES) else None
    size, kind = code >> 8, chr(code & 0xFF)
    if kind in _NUMBER_KINDS:
        return f"{_NUMBER_KINDS[kind]}{8 * size}"
    return {"S": f"S{size}", "U": f"U{size // 4}"}.get(kind) or _OTHER_KINDS.get(kind)


def object_array_slots(reader: Reader, objects: Objects) -> Slots:
    arrays = _arrays(reader, objects, np.arange(len(objects.address)))
    arrays = arrays.where(arrays.dtype == WORD << 8 | ord("O"))
    return reader.slots(arrays.start, arrays.elements).among(arrays.row)


def array_shape(reader: Reader, address: int) -> tuple[list[int], str | None]:
    """And the dtype."""
    array = _read_arrays(reader, np.array([address]), np.zeros(1, np.int64))
    shape = reader.arrays(array.dimensions, np.minimum(array.ndim, MOST_DIMENSIONS)).value
    return shape.tolist(), dtype_name(int(array.dtype[0]))


def small_views(reader: Reader, types: Types, objects: Objects) -> tuple[int, int, int]:
    """Views that show under half of a buffer that only they keep: their count, what they show, and what they keep."""
    shape = types.shape[objects.type]
    rows = np.flatnonzero(shape == Shape.NDARRAY)
    views = _read_arrays(reader, objects.address, rows[~_owns_data(reader, objects.address[rows])])
    bases, which, count = np.unique(
        reader.gather(objects.address[views.row] + reader.layout.growth + _BASE),
        return_inverse=True,
        return_counts=True,
    )
    kind = types.index(reader.gather(bases + reader.at.ob_type))
    is_only_viewed = (kind >= 0) & (types.shape[kind] == Shape.NDARRAY) & (reader.reference_counts(bases) == count)
    behind = _read_arrays(reader, bases, np.arange(len(bases))).bytes * is_only_viewed
    tensors = _tensors(reader, objects, np.flatnonzero(shape == Shape.TENSOR))
    _, first, which_storage = np.unique(tensors.start, return_index=True, return_inverse=True)
    shown = tensors.elements * np.take(_TORCH_ITEM_SIZES, -1 - tensors.dtype, mode="clip")
    which, behind = np.r_[which, len(bases) + which_storage], np.r_[behind, tensors.bytes[first]]
    visible = np.bincount(which, np.r_[views.bytes, shown], len(behind))
    is_small = 2 * visible < behind
    return int(is_small[which].sum()), int(visible[is_small].sum()), int(behind[is_small].sum())


def _elements(reader: Reader, dimensions: Array, ndim: Array) -> Array:
    elements = ((ndim >= 0) & (ndim <= MOST_DIMENSIONS)).astype(np.int64)
    for axis in range(int((ndim * elements).max(initial=0))):
        rows = np.flatnonzero(ndim > axis)
        elements[rows] *= reader.gather(dimensions[rows] + axis * WORD)
    return elements


def _arrays(reader: Reader, objects: Objects, rows: Array) -> Buffers:
    """Those that own their data. A view refers to its base instead."""
    return _read_arrays(reader, objects.address, rows[_owns_data(reader, objects.address[rows])])


def _owns_data(reader: Reader, address: Array) -> Array:
    return reader.gather(address + reader.layout.growth + _FLAGS, np.int32) & _OWNS_DATA != 0


def _read_arrays(reader: Reader, addresses: Array, rows: Array) -> Buffers:
    address = addresses[rows] + reader.layout.growth
    ndim, dimensions = reader.gather(address + _NDIM, np.int32), reader.gather(address + _DIMENSIONS)
    descriptor = reader.gather(address + _DESCRIPTOR) + reader.layout.growth
    item_size = np.where(
        reader.gather(descriptor + _ALIGNMENT_V1, np.int32) != 0,  # numpy 2 has the upper half of its flags there
        reader.gather(descriptor + _ITEM_SIZE_V1, np.int32),
        reader.gather(descriptor + _ITEM_SIZE_V2, np.int32),
    )
    dtype = np.maximum(item_size, 0) << 8 | reader.gather(descriptor + _KIND, np.uint8)
    elements = _elements(reader, dimensions, ndim)
    return Buffers(rows, reader.gather(address + _DATA), elements * item_size, dtype, ndim, dimensions, elements)


def _tensors(reader: Reader, objects: Objects, rows: Array) -> Buffers:
    """torch's layout is not fixed, so it is read off the tensors: each one's C++ half points back to it."""
    address, body = objects.address[rows], objects.address[rows] + reader.layout.growth

    def matches(layout: tuple[int, int]) -> Array:
        return reader.gather(reader.gather(body + layout[0]) + layout[1]) & ~1 == address

    pointer, slot = max(((a, b) for a in _IMPL_POINTERS for b in _PYOBJECT_SLOTS), key=lambda at: matches(at).sum())
    valid = matches((pointer, slot))
    rows, impl = rows[valid], reader.gather(body[valid] + pointer)
    # Releases whose reference counts take two words have a small number where the others have a pointer.
    header = 3 * WORD if len(impl) and 0 < np.median(reader.gather(impl + 2 * WORD)) < 4096 else 2 * WORD
    with_gradient, gradient = _gradients(reader, impl, reader.gather(impl + header + WORD))
    rows, impl = np.r_[rows, rows[with_gradient]], np.r_[impl, gradient]

    ndim, inline = reader.gather(impl + slot + _SIZES_FROM_SLOT), impl + slot + _SIZES_FROM_SLOT + WORD
    dimensions = np.where(ndim <= _INLINE_DIMENSIONS, inline, reader.gather(inline))
    elements, storage = _elements(reader, dimensions, ndim), reader.gather(impl + header) + header
    dtype = -1 - reader.gather(impl + slot + _DTYPE_FROM_SLOT, np.uint16)
    found = Buffers(
        rows, reader.gather(storage), reader.gather(storage + _STORAGE_BYTES), dtype, ndim, dimensions, elements
    )
    consistent = elements == reader.gather(impl + slot + _NUMEL_FROM_SLOT)
    return found.where(consistent & (reader.gather(storage + _DEVICE, np.int8) == _CPU))


def _gradients(reader: Reader, impl: Array, autograd: Array) -> tuple[Array, Array]:
    """A gradient has no Python object until someone asks for it. It is known by having its tensor's C++ class."""
    rows = np.flatnonzero(autograd)
    fields = reader.gather(autograd[rows, None] + np.array(_AUTOGRAD_FIELDS))
    row, field = np.nonzero(reader.gather(fields) == reader.gather(impl[rows])[:, None])
    return rows[row], fields[row, field]
