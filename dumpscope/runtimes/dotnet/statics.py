"""Where static fields are stored, so that a root can carry a field's name. Learnt from `String.Empty`."""

from collections.abc import Callable, Iterator

import numpy as np

from dumpscope.runtimes.dotnet.method_tables import UNMARKED, MethodTable
from dumpscope.runtimes.dotnet.type_system import (
    ELEMENT_CLASS,
    ELEMENT_VALUE_TYPE,
    FIELD_IN_IMAGE,
    FIELD_STATIC,
    FIELD_THREAD_LOCAL,
    MODULE_WORDS,
    ROW_SHIFT_FROM_9,
    TypeSystem,
)

LOCAL_MODULE_WORDS = 8
DYNAMIC_STATICS_MASK = 0x6  # in `flags`, before .NET 9: the type keeps its statics elsewhere


def static_references(types: TypeSystem, modules: set[int]) -> Iterator[tuple[MethodTable, str, int]]:
    """The type, name and value of each static field that refers to an object. Generic types' are left out."""
    storage = _storage(types)
    if storage is None:
        return
    for module in sorted(modules):
        metadata = types.metadata(module)
        for table in types.loaded_types(module, metadata) if metadata else ():
            if table.is_generic:
                continue
            for name, offset in _static_fields(types, table):
                if (base := storage(table)) and (value := types.memory.word(base + offset)):
                    yield table, name, value


def _static_fields(types: TypeSystem, table: MethodTable) -> Iterator[tuple[str, int]]:
    for name, field in types.fields(table, FIELD_STATIC | FIELD_THREAD_LOCAL | FIELD_IN_IMAGE, FIELD_STATIC):
        if field.element_type in (ELEMENT_CLASS, ELEMENT_VALUE_TYPE):  # a struct is boxed
            yield name, field.offset


def _storage(types: TypeSystem) -> Callable[[MethodTable], int | None] | None:
    memory, width, string = types.memory, types.width, types.string
    offset = dict(_static_fields(types, string)).get("Empty")
    if offset is None:
        return None

    def holds_empty_string(base: int | None) -> bool:
        table, length = memory.unpack("PI", memory.word((base or 0) + offset) or 0) or (0, 0)
        return bool(base) and (table & UNMARKED, length) == (string.address, 0)

    def of_type(table: MethodTable) -> int:
        """From .NET 9, `DynamicStaticsInfo` lies before a type's auxiliary data. Its low bit is a flag."""
        base, _, owner = memory.unpack("3P", table.auxiliary - 3 * width) or (0, 0, 0)
        return base & ~1 if owner == table.address else 0

    if types.row_shift == ROW_SHIFT_FROM_9:
        return of_type if holds_empty_string(of_type(string)) else None

    # Before that, a module's `DomainLocalModule` has one array for all its types.
    records = memory.gather(string.module + np.arange(MODULE_WORDS) * width)
    bases = memory.gather((records[:, None] + np.arange(LOCAL_MODULE_WORDS) * width).ravel())
    strings = np.flatnonzero(memory.gather(memory.gather(bases + offset)) & UNMARKED == string.address).tolist()
    routes = [divmod(index, LOCAL_MODULE_WORDS) for index in strings if holds_empty_string(int(bases[index]))]

    def of_module(table: MethodTable) -> int | None:
        if table.flags & DYNAMIC_STATICS_MASK and not table.is_string:
            return None
        return memory.word((memory.word(table.module + routes[0][0] * width) or 0) + routes[0][1] * width)

    return of_module if routes else None
