"""Puts the parts together: every block in use, with the object that it is or belongs to."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.directory import Directory, directory_of
from dumpscope.process.dump import Process
from dumpscope.runtimes.cpython import census
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.buffers import Buffers, find_buffers
from dumpscope.runtimes.cpython.collector import Generation, find_generations, tracked_objects
from dumpscope.runtimes.cpython.detect import Build
from dumpscope.runtimes.cpython.discover import discover, merged
from dumpscope.runtimes.cpython.frames import Stack, local_variables
from dumpscope.runtimes.cpython.interpreter import Interpreter
from dumpscope.runtimes.cpython.loops import NO_OBJECT, Blocks
from dumpscope.runtimes.cpython.names import told_apart
from dumpscope.runtimes.cpython.pymalloc import Arenas
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.references import linked_storage
from dumpscope.runtimes.cpython.types import Shape, Types
from dumpscope.support.parallel import in_background
from dumpscope.support.ranges import Array, Ranges

_SHAPES_READ_APART = (Shape.NDARRAY, Shape.TENSOR, Shape.DEQUE, Shape.ORDERED_DICT)


@dataclass(frozen=True, eq=False)
class Heap:
    reader: Reader
    types: Types
    blocks: Blocks
    directory: Directory
    instances: Array  # by type
    buffers: Buffers  # one for each block that holds an array's data. Here `row` is the owner's block
    buffer_block: Array
    sharers: tuple[Array, Array]  # the blocks of tensors that use another object's buffer, and of those objects
    generations: list[Generation]
    broken_pools: int
    follows_references: bool  # malloc's blocks were unknown, so large objects were found through references

    def object_rows(self, addresses: Array) -> Array:
        return census.object_rows(self.blocks, self.directory, addresses)

    def type_names(self, pointers: Array) -> list[str | None]:
        block = census.block_index(self.blocks, np.asarray(pointers, np.int64))
        owner = np.where(block >= 0, self.blocks.owner[block], -1)
        kinds = np.where(owner >= 0, self.blocks.type[owner], NO_OBJECT)
        return [self.types.names[kind] if kind >= 0 else None for kind in kinds.tolist()]


def read_heap(
    process: Process,
    reader: Reader,
    build: Build,
    interpreter: Interpreter,
    types: Types,
    arenas: Arenas,
    allocations: Allocations,
    stacks: list[Stack],
) -> Heap:
    count = int(arenas.pools.used.sum()) + len(allocations)
    generations = in_background(count, partial(find_generations, reader, build, interpreter, count))
    blocks, instances, broken_pools = census.take_census(reader, types, arenas, allocations)
    # Classes are too large for pymalloc. If malloc's blocks leave some out, they leave out other objects too.
    classes = types.address[types.flags & at.HEAP_TYPE != 0]
    follows_references = bool((allocations.index(classes) < 0).any())
    rows, buffers = _read_apart(reader, types, blocks)
    if follows_references:
        seeds = np.r_[classes, local_variables(reader, stacks).value, tracked_objects(reader, generations())]
        known = census.objects_in(blocks, np.flatnonzero(blocks.type >= 0))
        # Static objects lie in their modules, and take no room in any heap.
        more = discover(reader, types, known, seeds, Ranges.union([arenas.ranges, build.data, process.module_ranges]))
    else:  # some libraries allocate buffers in their own way
        outside = (census.block_index(blocks, buffers.start) < 0) & (arenas.ranges.index(buffers.start) < 0)
        more = Allocations(buffers.start[outside], buffers.bytes[outside])
    if len(more):
        mapped = Ranges.union([process.footprint.regions])
        blocks, instances, broken_pools = census.take_census(reader, types, arenas, merged(allocations, more, mapped))
        rows, buffers = _read_apart(reader, types, blocks)

    buffers = buffers._replace(row=rows[buffers.row])
    block = census.block_index(blocks, buffers.start)
    owns = _give(blocks, buffers.row, block)
    linked = linked_storage(reader, types, census.objects_in(blocks, rows))
    _give(blocks, rows[linked.row], census.block_index(blocks, linked.value))
    directory = directory_of(blocks.start, census.STEPS_PER_BLOCK * len(blocks.start))
    census.assign_storage(reader, types, blocks, directory)
    owns = owns[blocks.owner[block[owns]] == buffers.row[owns]]  # a tensor yields to a bytearray that it wraps
    shares = np.flatnonzero((block >= 0) & (blocks.owner[block] != buffers.row) & (blocks.owner[block] >= 0))
    sharers = (buffers.row[shares], blocks.owner[block[shares]])
    types = replace(types, names=told_apart(reader, types.names, types.namespace, instances))
    return Heap(
        reader,
        types,
        blocks,
        directory,
        instances,
        buffers.where(owns),
        block[owns],
        sharers,
        generations(),
        broken_pools,
        follows_references,
    )


def _read_apart(reader: Reader, types: Types, blocks: Blocks) -> tuple[Array, Buffers]:
    rows = census.blocks_of_types(blocks, np.isin(types.shape, _SHAPES_READ_APART))
    return rows, find_buffers(reader, types, census.objects_in(blocks, rows))


def _give(blocks: Blocks, owner: Array, block: Array) -> Array:
    """Each block that has no owner goes to the first who claims it. Returns the claims that won."""
    claims = np.flatnonzero((block >= 0) & (blocks.owner[block] < 0))
    won = claims[np.unique(block[claims], return_index=True)[1]]
    blocks.owner[block[won]] = owner[won]
    return won
