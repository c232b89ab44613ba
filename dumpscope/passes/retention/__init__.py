from collections.abc import Callable, Sequence

from dumpscope.model.claims import PassResult
from dumpscope.model.dump import Process
from dumpscope.model.graph import ObjectGraph
from dumpscope.model.holders import Holder
from dumpscope.passes.glibc import GlibcResult
from dumpscope.passes.options import Options


def find_holders(
    process: Process, glibc: GlibcResult | None, graphs: Sequence[Callable[[], ObjectGraph | None]], options: Options
) -> PassResult[list[Holder] | None] | None:
    """Also fills in the unreachable chunks of glibc's summary."""
    return None
