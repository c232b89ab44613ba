"""The .NET collector's heap, read without the debugger's DAC."""

from collections.abc import Callable
from dataclasses import dataclass

from dumpscope.model.claims import PassResult
from dumpscope.model.dotnet import DotnetHeap
from dumpscope.model.dump import Process
from dumpscope.model.graph import ObjectGraph
from dumpscope.passes.dotnet.runtime import find_runtime
from dumpscope.passes.options import Options


@dataclass(eq=False)
class DotnetResult(PassResult[DotnetHeap | None]):
    graph: Callable[[], ObjectGraph | None] | None = None


def read_dotnet(process: Process, options: Options) -> DotnetResult | None:
    """None where the process is not .NET."""
    runtime = find_runtime(process)
    if runtime is None:
        return None
    from dumpscope.passes.dotnet.heap import read_heap  # other dumps do not pay for importing the rest

    return read_heap(process, runtime, options)
