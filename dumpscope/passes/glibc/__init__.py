from collections.abc import Callable
from dataclasses import dataclass

from dumpscope.model.allocations import Allocations
from dumpscope.model.claims import PassResult
from dumpscope.model.dump import Process
from dumpscope.model.glibc import GlibcHeap
from dumpscope.model.ranges import Array, Ranges


@dataclass(eq=False)
class GlibcResult(PassResult[GlibcHeap | None]):
    allocations: Allocations | None = None
    freed: Ranges | None = None  # free and cached chunks, for telling a use after free


def read_glibc(process: Process) -> GlibcResult | None:
    """None where the process shows no sign of any malloc."""
    return None


def name_pinners(glibc: GlibcResult, type_names: Callable[[Array], list[str | None]]) -> None:
    """Adds to the summary the Python types of the chunks that pin holes."""
