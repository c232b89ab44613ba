"""Finds the interpreter's own state, its threads and its modules, with no symbols."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dumpscope.process.dump import MAX_THREADS
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.detect import Build
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.support.ranges import Array

_DEBUG_OFFSETS_COOKIE = int.from_bytes(b"xdebugpy", "little")
_HEAD_BYTES = 16 << 10  # sys.__dict__ and the collector's lists are this near the start of the state
_MOST_CANDIDATES = 64
_LONGEST_SWITCH_INTERVAL = 1 << 32  # microseconds


@dataclass(frozen=True, eq=False)
class Interpreter:
    address: int
    threads_head: int  # where it points to its newest thread state
    thread_states: list[int]
    modules: dict[str, int]  # sys.modules
    is_debug_build: bool
    has_siblings: bool


class Gil(NamedTuple):
    address: int
    holder: int  # a thread state


def find_interpreter(reader: Reader, build: Build) -> Interpreter | None:
    """The main interpreter: a variable points to it, and it and its first thread state point to each other."""
    offset = _threads_head_offset(reader, build)
    if offset is None:
        return None
    candidates, mentions = build.pointers
    first = reader.gather(candidates + offset)
    linked = (first > 0) & (reader.gather(first + at.THREAD_INTERPRETER) == candidates)
    linked &= reader.gather(first + at.THREAD_PREVIOUS) == 0
    # From 3.11 the main interpreter is itself a variable of the module.
    rank = np.lexsort((-mentions[linked], build.data.index(candidates[linked]) < 0))
    states = candidates[linked][rank][:_MOST_CANDIDATES].tolist()
    found = [(state, names) for state in states if (names := _sys_namespace(reader, state))]
    if not found:
        return None
    address, sys = found[0]
    threads = [thread for state, _ in found for thread in _thread_states(reader, state, offset)]
    modules = reader.namespace(sys["modules"])
    return Interpreter(
        address, address + offset, threads, modules, "gettotalrefcount" in sys, _has_siblings(reader, build, address)
    )


def _has_siblings(reader: Reader, build: Build, main: int) -> bool:
    """The runtime keeps a pointer to the newest interpreter just before the one to the main interpreter."""
    newest = np.unique(build.words[:-1][build.words[1:] == main])
    others = newest[(newest != main) & (build.data.index(newest) < 0)][:_MOST_CANDIDATES]
    return any(main in state_words(reader, each)[1] and _sys_namespace(reader, each) for each in others.tolist())


def state_words(reader: Reader, interpreter: int) -> tuple[Array, Array]:
    address = interpreter + np.arange(0, _HEAD_BYTES, at.WORD)
    return address, reader.gather(address)


def held_gil(reader: Reader, build: Build, interpreter: Interpreter) -> Gil | None:
    """None where no thread holds it.

    Where the lock is depends on the platform's mutexes, but it always reads: interval, last holder, locked.
    """
    holder = build.address[np.isin(build.words, interpreter.thread_states)]
    interval = reader.gather(holder - at.WORD)
    is_held = (interval > 0) & (interval < _LONGEST_SWITCH_INTERVAL) & (reader.gather(holder + at.WORD, np.int32) == 1)
    is_held &= reader.memory.offsets(interval) < 0  # a number, not a pointer
    is_held &= holder != interpreter.threads_head  # next id, newest thread, count: the same look with one thread
    holders = set(reader.gather(holder[is_held]).tolist())
    return Gil(int(holder[is_held][0]) - at.WORD, holders.pop()) if len(holders) == 1 else None


def _threads_head_offset(reader: Reader, build: Build) -> int | None:
    layout = reader.layout
    if layout.debug_threads_head is None:
        return layout.threads_head
    return debug_offset(reader, build, layout.debug_threads_head)


def debug_offset(reader: Reader, build: Build, place: int) -> int | None:
    """An offset in the interpreter's state, from the table that it keeps for debuggers."""
    cookies = build.address[build.words == _DEBUG_OFFSETS_COOKIE]
    cookies = cookies[reader.gather(cookies + at.WORD) >> 16 == 0x300 + reader.layout.minor]  # sys.hexversion follows
    offset = reader.word(int(cookies[0]) + place) if len(cookies) else 0
    return offset if 0 < offset < _HEAD_BYTES else None


def _sys_namespace(reader: Reader, interpreter: int) -> dict[str, int] | None:
    _, words = state_words(reader, interpreter)
    dicts = words[reader.has_flag(words, at.IS_DICT)]
    used = reader.gather(dicts + reader.at.dict_used)
    # sys.__dict__ has about a hundred names. The size spares us reading the table of interned strings.
    for address in dict.fromkeys(dicts[(used > 50) & (used < 500)].tolist()):
        names = reader.namespace(address)
        if "modules" in names and "hexversion" in names:
            return names
    return None


def _thread_states(reader: Reader, interpreter: int, head_offset: int) -> list[int]:
    states: dict[int, None] = {}
    state = reader.word(interpreter + head_offset)
    while state not in states and len(states) < MAX_THREADS:
        if reader.word(state + at.THREAD_INTERPRETER) != interpreter:
            break
        states[state] = None
        state = reader.word(state + at.THREAD_NEXT)
    return list(states)
