"""A lock's variable: from a symbol, from a module's globals, or else by the way to it through the graph."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from dumpscope.binary.dwarf import Budget, damage_as_unreadable
from dumpscope.binary.dwarf.units import UnreadableDwarf
from dumpscope.binary.files import Binaries
from dumpscope.heap.native_names import Symbols
from dumpscope.heap.retention import Retention
from dumpscope.heap.typed.expressions import Declarations, expression_for
from dumpscope.passes.stacks import Stacks
from dumpscope.process.dump import Process
from dumpscope.report.holders import RootKind
from dumpscope.support.text import clean_name


class LockNames:
    def __init__(
        self, process: Process, stacks: Stacks, binaries: Binaries, retention: Callable[[], Retention | None]
    ) -> None:
        self._stacks = stacks
        self.process, self._retention, symbols = process, cache(retention), Symbols(process, binaries)
        self._globals, self._declarations = cache(symbols.globals_of), Declarations(process, binaries, Budget())

    def of(self, address: int) -> str | None:
        module = self.process.module_at(address)
        if module is None:
            return self._on_a_stack(address) or self._in_heap(address)
        found = self._globals(module)
        rows = np.flatnonzero((found.ranges.start <= address) & (address < found.ranges.end)).tolist() if found else []
        if not (found and len(rows) and (name := found.name(rows[0]))):
            return f"{module.name}+{address - module.base:#x}"
        start = int(found.ranges.start[rows[0]])
        return self._declared(name, start, [], address) or name + _offset(address - start)

    def _on_a_stack(self, address: int) -> str | None:
        for frame, sp, end in self._stacks.frames_with_extents():
            if sp <= address < end and frame.function:
                with suppress(UnreadableDwarf), damage_as_unreadable():
                    if text := self._declarations.local_at(int(frame.address or "0", 16) - 1, sp, end, address):
                        return clean_name(f"{text} in {frame.label}()")
                return f"a variable of {frame.label}()"
        return None

    def _in_heap(self, address: int) -> str | None:
        retention = self._retention()
        if retention is None:
            return None
        graph, paths = retention.graph, retention.paths
        node = int(graph.blocks.index(np.array([address]))[0])
        if node < 0 or not paths.reach.number[node]:
            return None
        path = paths.to(node)
        if graph.runtime_of(node):
            return paths.variable(path)
        if (last := next(reversed(path.hops), None)) and not last.step and graph.runtime_of(last.source):
            return paths.variable(paths.to(last.source))  # the object that wraps it
        if path.root.kind == RootKind.GLOBAL and path.root.address and all(path.hops):
            blocks = [hop.target for hop in path.hops if hop] or [node]
            if name := self._declared(path.root.name, path.root.address, graph.blocks.start[blocks].tolist(), address):
                return name
        if not path.root.is_variable:
            return None
        name = (
            paths.variable(path)
            if path.root.kind != RootKind.GLOBAL
            else f"*{path.root.name}" + " → …" * len(path.hops[1:2])
        )
        return name and clean_name(name + _offset(address - int(graph.blocks.start[node])))

    def _declared(self, name: str, start: int, blocks: list[int], address: int) -> str | None:
        """With the members that lead to it, where the variable has DWARF."""
        with suppress(UnreadableDwarf), damage_as_unreadable():
            if declared := self._declarations.type_at(start):
                text = expression_for(self.process.memory, declared, start, blocks, address)
                return None if text is None else clean_name(name + text)
        return None


def _offset(distance: int) -> str:
    return f"+{distance:#x}" if distance else ""
