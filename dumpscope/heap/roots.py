"""What points into the heaps from outside them, in groups that have names."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from dumpscope.heap.blocks import AllHeaps
from dumpscope.heap.edges import Strength
from dumpscope.heap.lookup import Pointers
from dumpscope.heap.naming import Root
from dumpscope.heap.native_names import Globals, Symbols
from dumpscope.heap.scan import Scanner
from dumpscope.process.dump import Module, Process, Thread
from dumpscope.process.thread_stacks import ThreadStack, blank_stacks, thread_stacks
from dumpscope.report.holders import RootKind
from dumpscope.report.regions import OTHER_THREADS, Kind, has_permission, numbers
from dumpscope.support.ranges import Array, Ranges, signed
from dumpscope.support.text import MIB

MAX_WITHHELD = MIB  # libraries keep a few pages of keys and random state out of every dump
NEIGHBOURING_WORDS = 8  # pointers this close in data with no symbols are taken for one variable
OTHER_MAPPINGS = "thread-local storage and other mappings"
INTERPRETER = "the interpreter's own tables"


def roots_are_complete(process: Process) -> bool:
    stacks = process.footprint.regions[(process.regions["kind"] == Kind.STACK).to_numpy()]
    pointers = np.array([signed(thread.sp) for thread in process.threads if thread.sp], np.int64)
    # A stack overflow leaves the pointer in no mapping that could be captured.
    on_stacks = pointers[stacks.index(pointers) >= 0]
    captured = process.memory.captured
    has_stacks = bool(len(stacks & captured)) and bool((captured.index(on_stacks) >= 0).all())
    return has_stacks and not process.truncated and not _withholds_memory(process) and not blank_stacks(process)


def _withholds_memory(process: Process) -> bool:
    """Whether memory in use is missing that can hold pointers: marked as not to be dumped, or a heap in a file."""
    regions = process.regions
    if process.os == "windows":  # a dump's writer can be told to leave out the modules' data, or private memory
        is_writable = has_permission(regions, "w") & (regions["backing"] != "file").to_numpy(bool, na_value=True)
        return bool((is_writable & (numbers(regions, "captured") < numbers(regions, "committed"))).any())
    may_point = has_permission(regions, "w") & regions["kind"].isin([Kind.ANONYMOUS, Kind.HEAP]).to_numpy()
    return int(numbers(regions, "resident")[may_point & (numbers(regions, "captured") == 0)].sum()) > MAX_WITHHELD


def find_roots(process: Process, heaps: AllHeaps, state: Ranges, scanner: Scanner, symbols: Symbols) -> list[Root]:
    """`state` is where a runtime keeps its own tables."""
    regions, kind = process.footprint.regions, process.regions["kind"]
    outside = regions[~_holds_no_pointers(process)]
    stacks = list(thread_stacks(process))
    dead = [Ranges.of([start], [live]) for _, start, live, _ in stacks]
    found = scanner.pointers_in(outside - Ranges.union([scanner.extent, *(each.own for each in heaps.heaps), *dead]))
    is_placed = np.zeros(len(found.address), bool)

    def take(rows: Array | slice) -> Pointers:
        fresh, is_placed[rows] = ~is_placed[rows], True
        return found.where(rows).where(fresh)

    def between(start: int, end: int) -> slice:
        return slice(*np.searchsorted(found.address, [signed(start), signed(end)]))

    in_stack = {thread.id: take(between(live, end)) for thread, _, live, end in stacks}
    # Constant data can hold a pointer that was set at start-up, but mostly holds lookalikes.
    region = process.user_regions.index(found.address)
    constants = take(((kind == Kind.IMAGE_DATA).to_numpy() & _is_read_only(process))[region])
    roots = [_root(RootKind.INTERPRETER, Strength.FIELD, take(state.index(found.address) >= 0), INTERPRETER)]
    for module in process.modules:
        roots += _variables(module, take(between(module.base, module.base + module.size)), symbols)
    roots += [_thread(process, scanner, thread, in_stack.get(thread.id)) for thread in process.threads]
    vacant = take(_vacant_stacks(process, stacks).index(found.address) >= 0)
    roots.append(_root(RootKind.VACANT_STACK, Strength.STACK, vacant, "stacks that no thread is using"))
    roots.append(_root(RootKind.MAPPING, Strength.STACK, constants, "read-only data"))
    return [*roots, *_mappings(process, take(slice(None)))]


def _holds_no_pointers(process: Process) -> Array:
    """By region. On Windows the system's own have thread-local storage in them, and a dump stores every mapped file."""
    kind = process.regions["kind"]
    if process.os == "windows":
        return (kind == Kind.IMAGE_CODE).to_numpy() | ((kind == Kind.MAPPED_FILE).to_numpy() & _is_read_only(process))
    return kind.isin([Kind.IMAGE_CODE, Kind.KERNEL]).to_numpy()


def _is_read_only(process: Process) -> Array:
    return process.regions["perms"].notna().to_numpy() & ~has_permission(process.regions, "w")


def _root(kind: RootKind, strength: Strength, pointers: Pointers, name: str) -> Root:
    return Root(
        kind, strength, pointers.target, name, inner=pointers.strength == Strength.INTERIOR, words=pointers.address
    )


def _mappings(process: Process, pointers: Pointers) -> Iterator[Root]:
    """Roots for each heap that has a name and is not walked, and one for the rest."""
    regions = process.regions
    is_named = (regions["kind"] == Kind.HEAP) & regions["owner"].notna() & (regions["path"] != "[heap]")
    codes, owners = pd.factorize(regions["owner"].where(is_named))
    owner = codes[process.user_regions.index(pointers.address)]
    is_inner = pointers.strength == Strength.INTERIOR
    yield _root(RootKind.MAPPING, Strength.MAPPING, pointers.where(owner < 0), OTHER_MAPPINGS)
    for code, name in enumerate(owners):
        # A large buffer is hit by stray numbers from anywhere, but only its owner knows where it starts.
        yield _root(RootKind.MAPPING, Strength.UNWALKED, pointers.where((owner == code) & ~is_inner), name)
        yield _root(RootKind.MAPPING, Strength.MAPPING, pointers.where((owner == code) & is_inner), name)


def _vacant_stacks(process: Process, stacks: list[ThreadStack]) -> Ranges:
    """glibc keeps the stacks of ended threads for new ones, and a forked child keeps its parent's."""
    if not process.threads or not all(thread.sp and thread.thread_pointer for thread in process.threads):
        return Ranges.union([])
    regions = process.footprint.regions[(process.regions["owner"] == OTHER_THREADS).to_numpy(bool, na_value=False)]
    # After an overflow, or on a signal stack, only the thread's own record is still in its stack.
    placed = {stack.thread.id for stack in stacks}
    others = [signed(thread.thread_pointer or 0) for thread in process.threads if thread.id not in placed]
    regions = regions[~np.isin(np.arange(len(regions)), regions.index(np.array(others, np.int64)))]
    return regions - Ranges.of([stack.start for stack in stacks], [stack.end for stack in stacks])


def _thread(process: Process, scanner: Scanner, thread: Thread, in_stack: Pointers | None) -> Root:
    values = [signed(value) for value in (*thread.registers.values(), thread.thread_pointer or 0)]
    targets = scanner.among(np.array(values, np.int64)).target
    name = "main thread" if thread.id == process.pid else f"thread {thread.id}"
    if in_stack is None:
        return Root(RootKind.THREAD, Strength.STACK, targets, name)
    return Root(RootKind.THREAD, Strength.STACK, np.r_[targets, in_stack.target], name, words=in_stack.address)


def _variables(module: Module, pointers: Pointers, symbols: Symbols) -> Iterator[Root]:
    if not len(pointers.address):
        return
    table = symbols.globals_of(module)
    symbol = table.ranges.index(pointers.address) if table else np.full(len(pointers.address), -1)
    far = np.diff(pointers.address) > NEIGHBOURING_WORDS * symbols.memory.word_size
    cuts = np.flatnonzero((np.diff(symbol) != 0) | (far & (symbol[1:] < 0))) + 1
    is_inner = pointers.strength == Strength.INTERIOR
    firsts = np.r_[0, cuts]
    columns = (firsts, np.r_[cuts, len(symbol)], symbol[firsts], pointers.address[firsts] - module.base)
    for first, end, row, offset in zip(*(column.tolist() for column in columns), strict=True):
        yield Root(
            RootKind.GLOBAL,
            Strength.GLOBAL,
            pointers.target[first:end],
            partial(_name, module, offset, table, row),
            place=module.name if row >= 0 else None,
            library=module.name,
            inner=is_inner[first:end],
            words=pointers.address[first:end],
            address=table.ranges.start.item(row) if table and row >= 0 else None,
        )


def _name(module: Module, offset: int, table: Globals | None, row: int) -> str:
    return (table.name(row) if table and row >= 0 else None) or f"{module.name}+{offset:#x}"
