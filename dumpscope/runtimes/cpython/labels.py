"""Names for the references on a path. Only names that the program's code has qualify, never data."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from dumpscope.heap.naming import Step, StepKind
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.census import objects_in
from dumpscope.runtimes.cpython.code_constants import CodeConstants
from dumpscope.runtimes.cpython.frames import FRAME_OWNERS, function_name, kept_frames, variable_names
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.runtimes.cpython.reader import Items
from dumpscope.runtimes.cpython.references import instance_dicts, managed_attributes, may_have_parts, thread_local_dicts
from dumpscope.runtimes.cpython.types import Objects
from dumpscope.support.parallel import in_background
from dumpscope.support.ranges import Array
from dumpscope.support.text import clean_name

_MOST_BASES = 64
_DESCRIPTOR_MEMBER, _MEMBER_OFFSET = 40, 16  # PyMemberDescrObject.d_member, PyMemberDef.offset
_SET_BY_C_CODE = ("__warningregistry__", "_")  # the second is the prompt's last result
_FIELDS = {"ndarray": {48: "base"}}  # those that no member descriptor tells of


class Labels:
    def __init__(self, heap: Heap, running_code: Array) -> None:
        self.heap, self.reader, self.types = heap, heap.reader, heap.types
        self._has_attributes = may_have_parts(self.reader, self.types)
        self._members = cache(self._read_members)
        self._in_code = in_background(len(heap.blocks.start), partial(CodeConstants, heap, running_code))

    def step(self, source_row: int, target_row: int) -> Step | None:
        source, target = (objects_in(self.heap.blocks, np.array([row])) for row in (source_row, target_row))
        return next(self._steps(source, int(target.address[0])), None)

    def _steps(self, source: Objects, target: int) -> Iterator[Step]:
        reader, address, kind = self.reader, int(source.address[0]), int(source.type[0])
        built_on = self.types.native_name[kind]
        if built_on == "cell":
            yield Step(StepKind.THROUGH)
        elif built_on == "function":
            yield from self._of_function(address, target)
        elif built_on in FRAME_OWNERS:
            yield from self._of_frame(source, target)
        for items in self._attributes(source) if self._has_attributes[kind] else ():
            if len(keys := items.key[items.value == target]):
                yield from self._named(StepKind.ATTRIBUTE, keys[self._in_code().has(keys)])
                yield from (step for step in self._named(StepKind.ATTRIBUTE, keys) if step.name in _SET_BY_C_CODE)
        for offset, name in self._members(kind).items():
            if reader.word(address + offset) == target:
                yield Step(StepKind.ATTRIBUTE, name)

    def _attributes(self, source: Objects) -> Iterator[Items]:
        reader, types = self.reader, self.types
        dicts = instance_dicts(reader, types, source).value
        if types.native_name[source.type[0]] == "_local":
            dicts = np.r_[dicts, thread_local_dicts(reader, types, source).value]
        yield reader.items(dicts)
        yield managed_attributes(reader, types, source)

    def _named(self, kind: StepKind, names: Array, place: str | None = None) -> Iterator[Step]:
        return (Step(kind, clean_name(name), place) for name in self.reader.texts(names) if name)

    def _of_function(self, address: int, target: int) -> Iterator[Step]:
        reader, layout = self.reader, self.reader.layout
        code = reader.word(address + layout.function_code)
        defaults, keywords, closure = (reader.word(address + layout.function_defaults + at.WORD * n) for n in range(3))
        names = reader.tuple_items(reader.word(code + layout.code.local_names))
        parameters = names[: reader.word(code + layout.code.parameter_count) & 0xFFFF]
        if layout.code.free_names:
            names = reader.tuple_items(reader.word(code + layout.code.free_names))
        for kind, every, values in ((StepKind.DEFAULT, parameters, defaults), (StepKind.FREE_VARIABLE, names, closure)):
            from_the_end = np.flatnonzero(reader.tuple_items(values)[::-1][: len(every)] == target)
            yield from self._named(kind, every[::-1][from_the_end])
        items = reader.items(np.array([keywords]))
        yield from self._named(StepKind.DEFAULT, items.key[items.value == target])

    def _of_frame(self, source: Objects, target: int) -> Iterator[Step]:
        reader = self.reader
        frame, code = (int(column[0]) for column in kept_frames(reader, self.types, source))
        if frame:
            names = variable_names(reader, code)
            values = reader.gather(frame + reader.layout.frame.locals + at.WORD * np.arange(len(names))) & ~1
            yield from self._named(StepKind.LOCAL, names[values == target], f"{function_name(reader, code)}()")
        if reader.layout.minor < 11 and frame == target:
            yield Step(StepKind.THROUGH)

    def _read_members(self, kind: int) -> dict[int, str]:
        """By offset: the `__slots__` of a class and its bases, and the fields that C code gives names."""
        reader, types = self.reader, self.types
        growth, is_descriptor = reader.layout.growth, types.built_on("member_descriptor")
        members = {offset + growth: name for offset, name in _FIELDS.get(types.native_name[kind], {}).items()}
        for _ in range(_MOST_BASES):
            _, key, value = reader.items(types.namespace[kind : kind + 1])
            kinds = types.index(reader.gather(value + reader.at.ob_type))
            wanted = (kinds >= 0) & is_descriptor[kinds]
            if types.is_class[kind]:
                wanted &= self._in_code().has(key)
            offsets = reader.gather(
                reader.gather(value[wanted] + growth + _DESCRIPTOR_MEMBER) + _MEMBER_OFFSET
            ).tolist()
            named = zip(offsets, reader.texts(key[wanted]), strict=True)
            members |= {offset: clean_name(name) for offset, name in named if name and offset >= reader.at.body}
            kind = int(types.index(np.array([reader.word(int(types.address[kind]) + reader.at.tp_base)]))[0])
            if kind < 0:
                break
        return members
