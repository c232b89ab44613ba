from collections.abc import Callable
from dataclasses import dataclass

from dumpscope.model.claims import PassResult
from dumpscope.model.dotnet import DotnetHeap
from dumpscope.model.dump import Process
from dumpscope.model.graph import ObjectGraph
from dumpscope.passes.options import Options


@dataclass(eq=False)
class DotnetResult(PassResult[DotnetHeap | None]):
    graph: Callable[[], ObjectGraph | None] | None = None


def read_dotnet(process: Process, options: Options) -> DotnetResult | None:
    """None where the process is not .NET."""
    return None
