"""CPython's heap and stacks, for 64-bit builds of 3.8 to 3.14."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dumpscope.model.allocations import Allocations
from dumpscope.model.claims import PassResult
from dumpscope.model.cpython import CPythonHeap
from dumpscope.model.dump import Process
from dumpscope.model.graph import ObjectGraph
from dumpscope.model.ranges import Array
from dumpscope.model.stacks import PythonFrame
from dumpscope.passes.cpython.detect import find_build, is_pypy
from dumpscope.passes.options import Options


@dataclass(eq=False)
class CPythonResult(PassResult[CPythonHeap | None]):
    # For pointers that malloc returned: the type of the object that is, or owns, each block.
    type_names: Callable[[Array], list[str | None]] | None = None
    graph: Callable[[], ObjectGraph | None] | None = None
    frames: dict[int, list[PythonFrame]] = field(default_factory=dict)  # by native thread id, innermost first
    gil_holder: int | None = None


def read_cpython(process: Process, allocations: Allocations | None, options: Options) -> CPythonResult | None:
    """None where the process is not Python."""
    if not process.memory:
        return None
    if is_pypy(process):
        return CPythonResult(None, warnings=["This is PyPy, whose objects and stacks dumpscope cannot read."])
    build = find_build(process)
    if build is None:
        return None
    # Imported here, so that other programs' dumps do not pay for it.
    from dumpscope.passes.cpython.walk import walk

    return walk(process, build, allocations, options.binaries)
