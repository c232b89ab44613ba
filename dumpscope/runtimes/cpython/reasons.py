"""Known ways in which Python's objects pile up. They add words and a remedy to a holder; none of them finds one."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dumpscope.heap.objects import Kept
from dumpscope.report.holders import Reason, ReasonKind
from dumpscope.report.stacks import PythonFrame
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.buffers import small_views
from dumpscope.runtimes.cpython.census import objects_in
from dumpscope.runtimes.cpython.dataframes import describe_dataframe
from dumpscope.runtimes.cpython.frames import Describer, Stack, kept_frames, local_variables
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.runtimes.cpython.origins import Origins
from dumpscope.runtimes.cpython.types import Objects, Shape
from dumpscope.support.ranges import Array

MANY = 10  # fewer threads, tasks or figures than this are not piling up
_LRU_CACHE, _LRU_MAXSIZE = 72, 96  # in lru_cache_object, of Modules/_functoolsmodule.c
_QUEUE = re.compile(r"Queue\b|^IMap\w*Iterator\b")
_AUTOGRAD_NODE = re.compile(r"^torch::autograd::.*Backward|^torch::autograd::PyNode")


class Reasons:
    def __init__(self, heap: Heap, stacks: list[Stack], origins: Origins, has_memory_error: bool) -> None:
        self.heap, self.reader, self.types = heap, heap.reader, heap.types
        self.stacks, self.origins, self.has_memory_error = stacks, origins, has_memory_error

    def explain(self, kept: Kept) -> list[Reason]:
        """The one that says most about the cause comes first."""
        rules = (
            *(self._memory_error, self._threads, self._tasks, self._lru_cache, self._figures),
            *(self._queue, self._tracebacks, self._autograd, self._views, self._dataframes),
        )
        return [reason for rule in rules for reason in rule(kept)]

    def _objects(self, rows: Array) -> Objects:
        return objects_in(self.heap.blocks, rows)

    @cached_property
    def _is_dataframe(self) -> Array:
        """A name that several classes have is followed by its module."""
        return np.array([name.partition(" ")[0] == "DataFrame" for name in self.types.names], bool)

    def _on_the_way(self, kept: Kept, wanted: Array) -> Array:
        """Objects of these types that most of the holder's bytes pass through."""
        return kept.way[wanted[self.heap.blocks.type[kept.way]]]

    def _memory_error(self, _: Kept) -> Iterator[Reason]:
        if self.has_memory_error:
            yield Reason(ReasonKind.MEMORY_ERROR)

    def _threads(self, kept: Kept) -> Iterator[Reason]:
        if len(self.stacks) < MANY:
            return
        places = Counter[tuple[str | None, str | None, int | None]]()
        for stack in self.stacks:
            rows = self.heap.object_rows(local_variables(self.reader, [stack]).value)
            if kept.holds(rows[rows >= 0]).any():
                places[self._own_place([frame.described for frame in stack.frames])] += 1
        yield from _most_common(ReasonKind.THREADS, places)

    def _own_place(self, frames: list[PythonFrame]) -> tuple[str | None, str | None, int | None]:
        frame = next((frame for frame in frames if self.origins.is_own_file(frame.file)), frames[0])
        return frame.function, frame.file, frame.line

    def _frames(self, rows: Array) -> list[PythonFrame | None]:
        describer, (frames, codes) = Describer(self.reader), kept_frames(self.reader, self.types, self._objects(rows))
        return [
            describer.frame(*each) if each[0] else None for each in zip(frames.tolist(), codes.tolist(), strict=True)
        ]

    def _tasks(self, kept: Kept) -> Iterator[Reason]:
        if kept.counts[self.types.built_on("Task")].sum() < MANY:
            return
        frames = list(filter(None, self._frames(kept.of_types(self.types.built_on("coroutine")))))
        own = [frame for frame in frames if self.origins.is_own_file(frame.file)]
        places = Counter((each.function, each.file, each.line) for each in (own if len(own) >= MANY else frames))
        yield from _most_common(ReasonKind.TASKS, places)

    def _lru_cache(self, kept: Kept) -> Iterator[Reason]:
        for address in self._objects(self._on_the_way(kept, self.types.built_on("_lru_cache_wrapper"))[-1:]).address:
            cache, most = self.reader.gather(
                address + self.reader.layout.growth + np.array([_LRU_CACHE, _LRU_MAXSIZE])
            ).tolist()
            if self.reader.has_flag(np.array([cache]), at.IS_DICT)[0]:
                kind = ReasonKind.LRU_CACHE if most < 0 else ReasonKind.BOUNDED_LRU_CACHE
                yield Reason(kind, self.reader.word(cache + self.reader.at.dict_used))

    def _figures(self, kept: Kept) -> Iterator[Reason]:
        if not any(name.startswith("Gcf") for name in kept.steps):
            return
        is_manager = np.array([name.startswith("FigureManager") for name in self.types.names], bool)
        if (count := kept.counts[is_manager].sum()) >= MANY:
            yield Reason(ReasonKind.FIGURES, int(count))

    def _queue(self, kept: Kept) -> Iterator[Reason]:
        is_queue = self.types.built_on("SimpleQueue")
        for kind in self.heap.blocks.type[kept.way].tolist():
            is_queue[kind] |= bool(_QUEUE.search(self.types.names[kind]))
        for row in self._on_the_way(kept, is_queue)[:1].tolist():
            yield Reason(ReasonKind.QUEUE, name=self.types.names[self.heap.blocks.type[row]])

    def _tracebacks(self, kept: Kept) -> Iterator[Reason]:
        exceptions = kept.counts[self.types.flags & at.IS_EXCEPTION != 0].sum()
        tracebacks = kept.counts[self.types.built_on("traceback")].sum()
        frames = kept.of_types(self.types.built_on("frame") & (tracebacks >= MANY))
        if 2 * int(kept.retained(frames).sum()) < kept.bytes:
            return
        # A frame keeps its caller's, so the one that has the data is the last that still keeps most of it.
        sizes = Counter[str | None]()
        for frame, size in zip(self._frames(frames), kept.retained(frames).tolist(), strict=True):
            if frame:
                sizes[frame.function] += size
        heavy = [function for function, size in sizes.items() if 2 * size >= kept.bytes]
        yield Reason(
            ReasonKind.TRACEBACKS, int(exceptions) or None, name=min(heavy, key=sizes.__getitem__, default=None)
        )

    def _autograd(self, kept: Kept) -> Iterator[Reason]:
        count = sum(count for name, count in kept.native_classes.items() if _AUTOGRAD_NODE.search(name))
        if count >= MANY:
            yield Reason(ReasonKind.AUTOGRAD, count)

    def _views(self, kept: Kept) -> Iterator[Reason]:
        rows = kept.of_types(np.isin(self.types.shape, (Shape.NDARRAY, Shape.TENSOR)))
        count, visible, behind = small_views(self.reader, self.types, self._objects(rows[kept.is_exact(rows)]))
        if 2 * behind >= kept.bytes:
            yield Reason(ReasonKind.VIEWS, count, visible)

    def _dataframes(self, kept: Kept) -> Iterator[Reason]:
        frames = kept.of_types(self._is_dataframe)
        if len(frames) and 2 * int(kept.retained(frames).sum()) >= kept.bytes:
            largest = frames[[kept.retained(frames).argmax()]]
            if shape := describe_dataframe(self.reader, self.types, self._objects(largest)):
                yield Reason(ReasonKind.DATAFRAMES, len(frames), name=shape)


def _most_common(kind: ReasonKind, places: Counter[tuple[str | None, str | None, int | None]]) -> Iterator[Reason]:
    for (function, file, line), count in places.most_common(1):
        if count >= MANY:
            yield Reason(kind, count, name=function, file=file, line=line)
