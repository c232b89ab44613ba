"""glibc's malloc: its arenas and chunks, found without symbols."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from dumpscope.model.allocations import NOTHING_FREED, Allocations, Freed
from dumpscope.model.claims import PassResult
from dumpscope.model.common import Gap
from dumpscope.model.dump import Process
from dumpscope.model.glibc import GlibcHeap
from dumpscope.model.ranges import Array
from dumpscope.passes.glibc.chunks import Chunks, read_chunks
from dumpscope.passes.glibc.summary import chunk_sizes, claims, pinning_rows, summarize

MUSL = "musl's malloc"
OTHER_ALLOCATORS = {
    "jemalloc": re.compile(r"libjemalloc"),
    "tcmalloc": re.compile(r"libtcmalloc"),
    "mimalloc": re.compile(r"libmimalloc"),
    MUSL: re.compile(r"(ld|libc)[-.]musl|.*musl.*/libc\.so$"),
}
PINNERS_TO_NAME = 64  # of each size


@dataclass(eq=False)
class GlibcResult(PassResult[GlibcHeap | None]):
    allocations: Allocations | None = None
    freed: Freed = NOTHING_FREED
    chunks: Chunks | None = None
    pinning: Array | None = None  # rows of `allocations`

    def take_chunks(self) -> Chunks:
        """For their last reader, so that it can free their columns when it is done with them."""
        chunks, self.chunks, self.allocations = self.chunks, None, None
        assert chunks
        return chunks


def read_glibc(process: Process) -> GlibcResult | None:
    """None where the process shows no sign of any malloc."""
    if process.os != "linux":
        return None
    others = _other_allocators(process)
    result = GlibcResult(
        None, warnings=[f"The process uses {name}, whose memory is not broken down." for name in others]
    )
    if MUSL in others:  # the runtimes pass tells of the rest
        how = "It keeps no statistics. Dump a build that uses glibc, or run it under `valgrind --tool=massif`."
        result.gaps.append(Gap(f"What is used and what is free inside {MUSL}.", how))
    chunks = read_chunks(process) if process.memory and process.memory.word_dtype.isnative else None
    if chunks is None:
        return result if others else None
    result.summary, result.claims = summarize(process, chunks), claims(chunks)
    result.allocations, result.chunks, result.pinning = chunks.allocations, chunks, pinning_rows(process, chunks)
    result.freed = Freed(chunks.free, chunks.cached)
    if chunks.missing:
        result.warnings.append(f"The malloc heap's figures are partial: they lack {' and '.join(chunks.missing)}.")
    elif chunks.damage:
        result.warnings.append("The malloc heap's figures are partial: its records contradict each other.")
    return result


def _other_allocators(process: Process) -> list[str]:
    names = [name for module in process.modules for name in (module.name, module.path or "")]
    return [allocator for allocator, pattern in OTHER_ALLOCATORS.items() if any(map(pattern.match, names))]


def name_pinners(glibc: GlibcResult, type_names: Callable[[Array], list[str | None]]) -> None:
    """Adds to the summary the Python types of the chunks that pin holes."""
    if glibc.summary is None or glibc.chunks is None or glibc.pinning is None:
        return
    sizes = chunk_sizes(glibc.chunks, glibc.pinning)
    for pinner in glibc.summary.holes.pinners:
        rows = glibc.pinning[sizes == pinner.size]
        sample = glibc.chunks.allocations.start[rows[:: max(len(rows) // PINNERS_TO_NAME, 1)]]
        name, count = Counter(type_names(sample)).most_common(1)[0]
        pinner.type = name if 2 * count > len(sample) else None
