"""malloc's blocks as a graph. After the blocks comes one node of no size for each group of roots."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dumpscope.model.allocations import Allocations
from dumpscope.model.dump import Process
from dumpscope.model.graph import ObjectGraph
from dumpscope.model.ranges import Array, Ranges
from dumpscope.model.text import KIB, size
from dumpscope.passes.glibc.chunks import Chunks
from dumpscope.passes.glibc.layout import ROWS_PER_STEP
from dumpscope.passes.glibc.summary import chunk_sizes
from dumpscope.passes.options import Options
from dumpscope.passes.retention.dominators import UNREACHED, Edges, shortest_referrers
from dumpscope.passes.retention.roots import RootGroup, by_heap, find_roots
from dumpscope.passes.retention.scan import Pointers, Scanner
from dumpscope.passes.retention.symbols import Symbols

NATIVE = "native"
OTHER_MAPPINGS = "thread-local storage and other mappings"
EXACT_SIZES = KIB  # larger blocks are grouped by powers of two
UNTYPED = EXACT_SIZES // 8 + 64
MAX_VTABLES = 20_000
MAX_FIELD_OFFSET = 4 * KIB
_TEXT = re.compile(rb"[\t\n\x20-\x7e]{8,}")


@dataclass(frozen=True, eq=False)
class NativeGraph:
    graph: ObjectGraph
    blocks: int
    from_mappings: Pointers
    mappings_node: int


def native_graph(process: Process, chunks: Chunks, runtimes: Sequence[ObjectGraph], options: Options) -> NativeGraph:
    blocks, symbols = chunks.allocations, Symbols(process, options.binaries)
    extent = Ranges.union([chunks.walked, chunks.mapped.mappings])
    extent = Ranges.of(extent.start, extent.end + chunks.layout.word)  # a block uses the next chunk's first word
    scanner = Scanner(process.memory, blocks, extent, options.graph_limit)
    roots = find_roots(process, chunks, scanner, symbols)
    # A block that holds a runtime's object is alive for as long as the runtime says so.
    managed = np.concatenate([np.zeros(0, np.int64), *(blocks.index(each.address) for each in runtimes)])
    managed = np.unique(managed[managed >= 0]).astype(np.int32)
    heaps, unnamed = ([], roots.mappings.target) if runtimes else by_heap(process, roots.mappings)
    others = RootGroup(lambda: OTHER_MAPPINGS, np.r_[unnamed, managed])
    groups = [*roots.globals, *heaps, others, *roots.doubtful]
    mappings_node = len(blocks) + len(roots.globals) + len(heaps)
    first_doubtful = mappings_node + bool(runtimes)  # a runtime's own heaps are among the mappings

    edges = scanner.edges(chunks.free, [group.targets for group in groups])
    root_nodes = np.arange(len(blocks), edges.nodes, dtype=np.int32)
    _drop_redundant_roots(edges, root_nodes[root_nodes < first_doubtful], first_doubtful)

    sizes = chunk_sizes(chunks, slice(None))
    sizes.resize(edges.nodes, refcheck=False)  # pads with zeros, and needs no second copy
    types, type_names = _types(process, blocks, sizes, symbols)
    sizes[managed] = 0

    def edge_name(source: int, target: int) -> str | None:
        return _field(process, blocks, source, target, type_names[types[source]]) if types[source] >= UNTYPED else None

    def text(node: int) -> str | None:
        found = _TEXT.match(process.memory.read_some(blocks.start[node], min(blocks.size[node], KIB)))
        return found[0].decode() if found else None

    def texts(nodes: Array) -> list[str | None]:
        return list(map(text, nodes.tolist()))

    def root_name(position: int) -> str:
        return groups[position].name()

    graph = ObjectGraph(
        NATIVE, blocks.start, sizes, types, type_names, *edges, root_nodes, root_name, edge_name, texts, UNTYPED
    )
    return NativeGraph(graph, len(blocks), roots.mappings, mappings_node)


def _drop_redundant_roots(edges: Edges, other_roots: Array, first_doubtful: int) -> None:
    """A stale pointer into a global's list would split the list between two holders, so it is turned on its source."""
    targets = edges.target[edges.start[first_doubtful] :]
    if len(targets):
        redundant = shortest_referrers(edges, other_roots)[targets] != UNREACHED
        sources = np.repeat(np.arange(first_doubtful, edges.nodes), np.diff(edges.start[first_doubtful:]))
        targets[redundant] = sources[redundant]


def _field(process: Process, blocks: Allocations, source: int, target: int, class_name: str) -> str | None:
    words = process.memory.words(int(blocks.start[source]), min(int(blocks.size[source]), MAX_FIELD_OFFSET))
    places = np.flatnonzero(blocks.index(words.astype(np.int64)) == target)
    return f"{class_name}+{places[0] * process.memory.word_size:#x}" if len(places) else None


def _types(process: Process, blocks: Allocations, sizes: Array, symbols: Symbols) -> tuple[Array, list[str]]:
    """A block's C++ class if it starts with a vtable pointer, else its size."""
    names = [f"chunks of {size(8 * step)}" for step in range(EXACT_SIZES // 8 + 1)]
    names += [f"chunks of {size(1 << bits >> 1)} to {size(1 << bits)}" for bits in range(1, 64)]
    modules = symbols.modules
    types, by_vtable, by_name = np.zeros(len(sizes), np.int16), dict[int, int](), dict[str, int]()
    for first in range(0, len(blocks), ROWS_PER_STEP):
        rows = slice(first, min(first + ROWS_PER_STEP, len(blocks)))
        part = types[rows]
        part[:] = np.minimum(sizes[rows], EXACT_SIZES) >> 3
        large = np.flatnonzero(sizes[rows] > EXACT_SIZES)
        part[large] = EXACT_SIZES // 8 + np.frexp(sizes[rows][large])[1]
        first_words = _first_words(process, blocks.start[rows])
        # Most first words are null or point into the same heap, where no module lies.
        below, above = _gap_around(modules, int(blocks.start[first]))
        candidates = np.flatnonzero(((first_words < below) & (first_words > 0)) | (first_words >= above))
        candidates = candidates[modules.index(first_words[candidates]) >= 0]
        vtables, which = np.unique(first_words[candidates], return_inverse=True)
        fresh = [vtable for vtable in vtables.tolist() if vtable not in by_vtable][: MAX_VTABLES - len(by_vtable)]
        for vtable, name in zip(fresh, symbols.classes_of(np.array(fresh, np.int64)), strict=True):
            by_vtable[vtable] = by_name.setdefault(name, UNTYPED + len(by_name)) if name else 0
        classes = np.array([by_vtable.get(vtable, 0) for vtable in vtables.tolist()], np.int32)[which]
        part[candidates[classes > 0]] = classes[classes > 0]
    return types, names + list(by_name)


def _gap_around(modules: Ranges, address: int) -> tuple[int, int]:
    row = int(np.searchsorted(modules.end, address, "right"))
    return int(modules.end[row - 1]) if row else 0, int(modules.start[row]) if row < len(modules) else 1 << 62


def _first_words(process: Process, starts: Array) -> Array:
    memory = process.memory
    span = int(starts[-1] - starts[0]) + memory.word_size
    words = memory.words(int(starts[0]), span)
    if words.nbytes < span:
        return memory.gather(starts)
    return words[(starts - starts[0]) >> memory.word_size.bit_length() - 1].astype(np.int64, copy=False)
