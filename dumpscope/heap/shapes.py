"""Recognizes the blocks of libstdc++'s containers with no debug info, from the container that points to them.

vector:       | begin | end | end of storage |            the storage ends about where its block does
string:       | text | length | capacity |                so does the capacity, and a zero follows the text
list:         | first | last | size |                     a ring of that many nodes
map, set:     | 0 | root | first | last | size |          a tree of that many nodes, whose root points back
unordered:    | buckets | count | first | size | load |   a list of that many nodes, and a float
"""

from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import AllHeaps, Allocations
from dumpscope.heap.directory import Directory, directory_of, locate
from dumpscope.heap.edges import Edges
from dumpscope.process.memory import AddressSpace, WordSpace, word_index
from dumpscope.support.compiled import hot_loop
from dumpscope.support.ranges import Array
from dumpscope.support.searching import last_at_most

SHAPE_NAMES = (
    "std::vector buffer",
    "std::string buffer",
    "std::list node",
    "std::map or set node",
    "std::unordered_map or set node",
    "std::unordered_map or set buckets",
)
VECTOR, STRING, LIST, TREE, HASH_NODE, BUCKETS = range(1, len(SHAPE_NAMES) + 1)
SHORT_TEXT = 15  # up to this length, a string needs no block
LEAST_LOAD, MOST_LOAD = 0x3D000000, 0x42000000  # as floats, 1/32 and 32
PAGE = 4096
CACHE_LINE = 64
WALKS_PER_BLOCK = 4  # bounds the work on lookalikes


class _Heap(NamedTuple):
    space: WordSpace
    start: Array
    size: Array
    shape: Array
    queue: Array
    directory: Directory
    steps_left: Array  # one number
    bounds: Array  # zero, and where the allocators' heaps begin and end
    heap_after: Array  # by bound: the heap's number, or -1


def block_shapes(
    memory: AddressSpace, heaps: AllHeaps, blocks: Allocations, edges: Edges, sources: Array | None, roots: Array
) -> Array:
    """For each block: 0, or one more than its place in SHAPE_NAMES.

    `sources` gives each block's node, where that is not its row. `roots` are the addresses of pointers outside blocks.
    """
    count = len(blocks)
    shape, steps_left = np.zeros(count, np.uint8), np.array([WALKS_PER_BLOCK * count], np.int64)
    if count:
        has_pointers = edges.start[1:] > edges.start[:-1]
        has_pointers = has_pointers[:count] if sources is None else has_pointers.take(sources)
        bounds = np.unique(np.concatenate([[0], *(np.r_[each.extent.start, each.extent.end] for each in heaps.heaps)]))
        queue, directory = np.empty(count, np.int32), directory_of(blocks.start, edges.steps)
        heap = _Heap(
            memory.word_space,
            blocks.start,
            blocks.size,
            shape,
            queue,
            directory,
            steps_left,
            bounds,
            heaps.heap_of(bounds),
        )
        _recognize_all.run(edges.steps, heap, has_pointers.view(np.uint8), roots)
    return shape


@hot_loop
def _recognize_all(heap: _Heap, has_pointers: Array, roots: Array) -> None:
    space, start, size = heap.space, heap.start, heap.size
    words, lowest, highest = space.words, start[0], start[len(start) - 1]
    for address in roots:
        for room in (5, 3):
            index = word_index(space, address, room)
            if index > 0:
                _recognize(heap, address, index, room)
                break
    for row in range(len(start)):
        count = size[row] >> space.shift
        first = word_index(space, start[row], count) if has_pointers[row] else -1
        for place in range(count - 2 if first > 0 else 0):
            if lowest <= words[first + place] <= highest:
                _recognize(heap, start[row] + (place << space.shift), first + place, count - place)


@hot_loop
def _recognize(heap: _Heap, address: int, index: int, room: int) -> None:
    """`room` is how many words from `index` on can be part of a container. Cheap tests come before each look-up."""
    space, start, size, shape = heap.space, heap.start, heap.size, heap.shape
    words, word, most = space.words, 1 << space.shift, len(start)
    first, second, third = int(words[index]), int(words[index + 1]), int(words[index + 2])
    if first <= second <= third and first < third:
        row = _block_at(heap, first)
        if row >= 0 and _fills(third - first, size[row]):
            shape[row] = VECTOR
    elif 0 <= second <= third < first and third > SHORT_TEXT:
        row = _block_at(heap, first)
        if row >= 0 and _fills(third + 1, size[row]) and _is_zero(space, first + second):
            # An aligned buffer, such as Arrow's, has the same three fields, but an allocator of its own.
            shape[row] = 0 if third % CACHE_LINE == 0 and _are_in_two_heaps(heap, address, first) else STRING
    if 0 < third <= most and second > most and _is_list_header(heap, address, first, second):
        _mark_nodes(heap, first, 0, 0, third, address, LIST)
    if room >= 4 and 0 < words[index + 3] <= most:
        count = int(words[index + 3])
        if words[index - 1] & 0xFFFFFFFF == 0 and third > most and _word(space, first + word) == address - word:
            _mark_nodes(heap, first, 2, 3, count, 0, TREE)
        elif room >= 5 and 1 < second < first and LEAST_LOAD <= words[index + 4] & 0xFFFFFFFF <= MOST_LOAD:
            row = _block_at(heap, first)
            if row >= 0 and _fills(second * word, size[row]) and _mark_nodes(heap, third, 0, 0, count, 0, HASH_NODE):
                shape[row] = BUCKETS


@hot_loop
def _block_at(heap: _Heap, address: int) -> int:
    """The block that begins there and has no shape yet, or -1."""
    row = locate(heap.directory, heap.start, address)
    return row if heap.start[row] == address and not heap.shape[row] else -1


@hot_loop
def _are_in_two_heaps(heap: _Heap, address: int, other: int) -> bool:
    one = heap.heap_after[last_at_most(heap.bounds, 0, len(heap.bounds), address)]
    return bool(one >= 0 and one != heap.heap_after[last_at_most(heap.bounds, 0, len(heap.bounds), other)])


@hot_loop
def _fills(asked: int, usable: int) -> bool:
    """Allocators round up by a quarter at most, or to a page."""
    return asked <= usable <= asked + (asked >> 2) + (32 if asked < PAGE else PAGE)


@hot_loop
def _word(space: WordSpace, address: int) -> int:
    index = word_index(space, address, 1)
    return int(space.words[index]) if index >= 0 else -1


@hot_loop
def _is_zero(space: WordSpace, address: int) -> bool:
    offset = address & (1 << space.shift) - 1
    return _word(space, address - offset) >> 8 * offset & 0xFF == 0


@hot_loop
def _is_list_header(heap: _Heap, address: int, first: int, last: int) -> bool:
    """A node with a small number in it looks the same, but begins a block like its neighbour's."""
    space = heap.space
    if _word(space, first + (1 << space.shift)) != address or _word(space, last) != address:
        return False
    own, other = _block_at(heap, address), _block_at(heap, first)
    return other >= 0 and (own < 0 or abs(heap.size[own] - heap.size[other]) > 16)


@hot_loop
def _mark_nodes(heap: _Heap, first: int, low: int, high: int, count: int, end: int, kind: int) -> bool:
    """Follows the links in words `low` to `high` of each node, up to `end`. They count only if they are `count`."""
    space, start, shape, queue, steps_left = heap.space, heap.start, heap.shape, heap.queue, heap.steps_left
    queue[0] = _block_at(heap, first)
    done, found, is_sound = 0, 1, queue[0] >= 0
    while is_sound and done < found:
        for link in range(low, high + 1):
            target = _word(space, start[queue[done]] + (link << space.shift))
            if target != end and is_sound:
                row = _block_at(heap, target)
                is_sound = row >= 0 and found < count and steps_left[0] > 0
                if is_sound:
                    queue[found], found = row, found + 1
                    steps_left[0] -= 1
        done += 1
    if not is_sound or found != count:
        return False
    for place in range(found):
        shape[queue[place]] = kind
    return True
