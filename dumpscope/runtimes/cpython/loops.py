"""The loops that visit every block. See `support.compiled` for what they may do."""

from typing import NamedTuple

from dumpscope.heap.directory import Directory, likely_row, locate
from dumpscope.process.memory import WordSpace, word_index
from dumpscope.support.compiled import hot_loop, tight_loop
from dumpscope.support.prefetch import AHEAD, NEXT_PAGE, prefetch
from dumpscope.support.ranges import Array
from dumpscope.support.searching import last_near

NO_OBJECT = -1
_DEBUG_PADDING = int.from_bytes(b"\xfd" * 7, "little", signed=True)  # what the debug allocator puts before a block
_DEBUG_PREFIX, _DEBUG_OVERHEAD = 16, 24
_LOWEST_POINTER = 1 << 22
_COMPACT_ASCII = 0x60


class Spans(NamedTuple):
    """Rows of equal blocks, sorted by address: a pool, or a single block from malloc."""

    start: Array
    block_size: Array
    carved: Array
    first_free: Array
    used: Array


class TypeRules(NamedTuple):
    hashed_address: Array  # an open-addressing table, of a power-of-two length
    hashed_row: Array
    preheader: Array
    least_size: Array
    most_size: Array
    more_words: int  # in the header of a free-threaded build's objects


class StorageRules(NamedTuple):
    """Type `t` may point to storage from `offset[first[t]:end[t]]`."""

    first: Array
    end: Array
    offset: Array
    certain: Array  # otherwise the word may be anything, and counts only if it points at a block's first byte
    is_str: Array
    state_word: int  # of a string
    state_shift: int


class Blocks(NamedTuple):
    """The blocks in use, sorted by address."""

    start: Array
    size: Array
    header: Array  # bytes before the object or the data
    type: Array  # a row of the type table, or negative where the block is no object
    owner: Array  # the block of the object that this one is, or belongs to; else -1
    is_guess: Array  # it belongs to that object only because one of its C fields points to it


@hot_loop
def type_slot(address: int, length: int) -> int:
    return ((address >> 4) ^ (address >> 13)) & (length - 1)


@hot_loop
def is_alive(space: WordSpace, references: int) -> bool:
    """An object on a free list has no references or, from 3.14, a link in their place."""
    if references < _LOWEST_POINTER:
        return references > 0
    if references & 0xFFFF_FFFF == 0 or (references >> 32) & ~0x7_0000:  # above the count, 3.14 keeps three flags
        return False
    return word_index(space, references, 1) < 0


@tight_loop
def identify_blocks(
    space: WordSpace, spans: Spans, rules: TypeRules, is_free: Array, blocks: Blocks, base: int, instances: Array
) -> tuple[int, int]:
    """Fills `blocks`, whose first is numbered `base`, and `instances` by type.

    Returns how many blocks, or -1 if they do not fit, and how many pools had a broken free list.
    """
    words, hashed, found, broken = space.words, rules.hashed_address, 0, 0
    for span in range(len(spans.start)):
        start, size, count = spans.start[span], spans.block_size[span], spans.carved[span]
        first_word = word_index(space, start, min(count * size, 1 << 14) >> 3)
        prefetch(words, first_word + ((spans.start[min(span + AHEAD, len(spans.start) - 1)] - start) >> 3))
        link, free = spans.first_free[span], 0
        for place in range(count):
            is_free[place] = False
        while first_word >= 0 and 0 <= link - start < count * size and (link - start) % size == 0:
            if is_free[(link - start) // size]:
                break
            is_free[(link - start) // size] = True
            link, free = words[first_word + ((link - start) >> 3)], free + 1
        if abs(count - free - spans.used[span]) > 1:  # a dump may catch one block halfway in or out
            broken += 1
            continue
        if found + count - free > len(blocks.start):
            return -1, broken
        for place in range(count):
            if is_free[place]:
                continue
            word, room, header, kind = first_word + ((place * size) >> 3), size if first_word >= 0 else 0, 0, NO_OBJECT
            prefetch(words, word + NEXT_PAGE)
            while room >= 32 and header < 32 and words[word + 1] >> 8 == _DEBUG_PADDING:
                word, room, header = word + 2, room - _DEBUG_OVERHEAD, header + _DEBUG_PREFIX
            preheader = 0
            while preheader <= 32 and preheader + 16 + 8 * rules.more_words <= room:
                candidate = words[word + (preheader >> 3) + rules.more_words + 1]
                slot = type_slot(candidate, len(hashed))
                while hashed[slot] != 0 and hashed[slot] != candidate:
                    slot = (slot + 1) & (len(hashed) - 1)
                row = rules.hashed_row[slot]
                if (
                    row >= 0
                    and rules.preheader[row] == preheader
                    and rules.least_size[row] <= room <= rules.most_size[row]
                ):
                    first = word + (preheader >> 3)
                    references = words[first]
                    if rules.more_words:  # the owning thread's count, and the other threads' above two flags
                        references = 1 if words[first + 1] >> 32 or words[first + 2] >> 2 > 0 else 0
                    if 0 < references < _LOWEST_POINTER or is_alive(space, references):
                        kind, header = row, header + preheader
                        instances[row] += 1
                        break
                preheader += 16
            blocks.start[found], blocks.size[found], blocks.header[found] = start + place * size, size, header
            blocks.type[found], blocks.owner[found] = kind, base + found if kind >= 0 else -1
            blocks.is_guess[found] = False
            found += 1
    return found, broken


@hot_loop
def assign_storage(space: WordSpace, rules: StorageRules, blocks: Blocks, directory: Directory) -> None:
    """Gives each object the blocks that it points to and that are not objects themselves."""
    words, start, kinds, owner = space.words, blocks.start, blocks.type, blocks.owner
    piece_start, piece_end, piece_word = 0, 0, 0
    compact_ascii = _COMPACT_ASCII << rules.state_shift
    for block in range(len(start)):
        kind = kinds[block]
        if kind < 0 or rules.first[kind] == rules.end[kind]:
            continue
        begin, header = start[block], blocks.header[block]
        end = begin + min(blocks.size[block], 1 << 14)
        if begin < piece_start or end > piece_end:  # translating once serves the blocks that follow, too
            piece_start, piece_end = begin, begin + (1 << 14)
            if word_index(space, begin, 1 << 11) < 0:
                piece_end = end
            piece_word = word_index(space, begin, 1)
        word = piece_word + ((begin + header - piece_start) >> 3)
        prefetch(words, word + ((start[min(block + AHEAD, len(start) - 1)] - begin) >> 3) + rules.state_word)
        if rules.is_str[kind] and words[word + rules.state_word] & compact_ascii == compact_ascii:
            continue
        for rule in range(rules.first[kind], rules.end[kind]):
            offset, certain = rules.offset[rule], rules.certain[rule]
            if begin + header + offset + 8 > end:
                break
            pointer = words[word + (offset >> 3)]
            if pointer < start[0] or (pointer & 7 and not certain):
                continue
            target = locate(directory, start, pointer)
            if target == block or pointer - start[target] >= blocks.size[target]:
                continue
            if certain:
                if kinds[target] == NO_OBJECT or (kinds[target] >= 0 and pointer == start[target]):
                    kinds[target], owner[target] = NO_OBJECT, block
            elif owner[target] < 0 and pointer == start[target] + blocks.header[target]:
                owner[target], blocks.is_guess[target] = block, not rules.is_str[kind]


@tight_loop
def find_objects(blocks: Blocks, directory: Directory, addresses: Array, rows: Array) -> None:
    """All rows are guessed first, so that the search from each guess can ask for its memory ahead."""
    start, _, header, kinds, _, _ = blocks
    for place in range(len(addresses)):
        rows[place] = likely_row(directory, addresses[place])
    for place in range(len(addresses)):
        ahead = rows[min(place + AHEAD, len(addresses) - 1)]
        prefetch(start, ahead)
        prefetch(header, ahead)
        prefetch(kinds, ahead)
        row = last_near(start, addresses[place], rows[place])
        rows[place] = row if (kinds[row] >= 0) & (start[row] + header[row] == addresses[place]) else -1


@tight_loop
def fold_parts(owner: Array) -> None:
    """The storage of an object that is part of another belongs to that other."""
    for row in range(len(owner)):
        if owner[row] >= 0:
            owner[row] = owner[owner[row]]


@tight_loop
def count_down(rows: Array, counts: Array) -> None:
    for row in rows:
        counts[row] -= 1


class Runs(NamedTuple):
    """Neighbouring blocks with the same label, joined."""

    start: Array
    end: Array
    label: Array


class Places(NamedTuple):
    arena_start: Array
    arena_end: Array
    is_resident: Array  # by arena: all of it that was ever used is in the footprint
    pool_size: int
    outside_start: Array  # the span of each block that is in no arena
    outside_end: Array


@tight_loop
def tally_blocks(
    blocks: Blocks,
    places: Places,
    buffers: tuple[Array, Array],
    count: Array,
    total: Array,
    runs: Runs,
    scratch: tuple[Array, Array],
) -> int:
    """Adds up `count` and `total` by type; their last row is for blocks with no owner. Returns the runs' number.

    A label is twice the type's row, plus one inside an arena. `buffers` has the blocks that hold arrays' data, sorted,
    and their groups, which continue the numbering after the last row.

    In a resident pool the ledger needs no block's place, only the sums. So its blocks are told of as if they were
    sorted by label, which makes a few runs out of hundreds. `scratch` has the bytes of each label, and the labels met.
    """
    arena_start, arena_end, is_resident, pool_size, outside_start, outside_end = places
    (starts, sizes, _, kinds, owners, _), (run_start, run_end, run_label), (pending, met) = blocks, runs, scratch
    found, arena, unowned, passed, labels, pool_start, pool_end = 0, 0, len(count) - 1, 0, 0, 0, 0
    (buffer_block, buffer_group), buffer = buffers, 0
    for block in range(len(starts) + 1):
        if block == len(starts) or starts[block] >= pool_end:
            for label in met[:labels]:
                run_start[found], run_end[found], run_label[found] = pool_start, pool_start + pending[label], label
                pool_start, pending[label], found = run_end[found], 0, found + 1
            labels = 0
        if block == len(starts):
            break
        start, size, kind, owner = starts[block], sizes[block], kinds[block], owners[block]
        is_buffer = buffer < len(buffer_block) and buffer_block[buffer] == block
        buffer += is_buffer
        while arena < len(arena_start) and arena_end[arena] <= start:
            arena += 1
        in_arena = arena < len(arena_start) and arena_start[arena] <= start
        passed += not in_arena
        row = kinds[owner] if owner >= 0 else NO_OBJECT
        if row < 0:
            if not in_arena:  # some other user of malloc
                continue
            row = unowned
        if (kind >= 0 and not is_buffer) or row == unowned:
            count[row] += 1
        total[row] += size
        label = 2 * (unowned + 1 + buffer_group[buffer - 1] if is_buffer else row) + (1 if in_arena else 0)
        if in_arena and is_resident[arena]:
            if not labels:
                pool_start, pool_end = start, (start | (pool_size - 1)) + 1
            if not pending[label]:
                met[labels], labels = label, labels + 1
            pending[label] += size
            continue
        end = start + size
        if not in_arena:  # to nest in the ledger, claim exactly what its allocator does
            start, end = outside_start[passed - 1], outside_end[passed - 1]
        if not found or label != run_label[found - 1] or start != run_end[found - 1]:
            run_start[found], run_label[found] = start, label
            found += 1
        run_end[found - 1] = end
    return found


@hot_loop
def follow_links(space: WordSpace, first: Array, count: Array, link_offset: int, found: Array) -> None:
    """Writes `count[i]` nodes of the list that starts at `first[i]`, for each `i` in turn; zero after a bad link."""
    place = 0
    for row in range(len(first)):
        node = first[row]
        for _ in range(count[row]):
            found[place] = node
            link = word_index(space, node + link_offset, 1) if 0 < node < 1 << 62 else -1
            node, place = space.words[link] & ~3 if link >= 0 else 0, place + 1


@hot_loop
def ring_length(space: WordSpace, head: int) -> int:
    """The number of objects on one of the collector's lists, or -1 if it does not lead back to its head."""
    node, landmark, length, page, page_word = head, head, 0, -1, 0
    while True:
        if node >> 12 != page:
            page, page_word = node >> 12, word_index(space, node & ~4095, 512)
        if page_word < 0 or node < 0:
            return -1
        node = space.words[page_word + ((node & 4095) >> 3)] & ~3  # the low bits are flags
        if node in (head, landmark):
            return length if node == head else -1
        length += 1
        if length & (length - 1) == 0:  # Brent's test for a loop that leaves the head out
            landmark = node
