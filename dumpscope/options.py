from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dumpscope.binary.files import Binaries
from dumpscope.support.errors import DumpscopeError

DEFAULT_GRAPH_LIMIT = 2_000_000_000  # nodes are numbered in 31 bits


@dataclass(frozen=True)
class Options:
    binaries: Binaries = field(default_factory=Binaries)
    include_contents: bool = False
    graph_limit: int = DEFAULT_GRAPH_LIMIT  # nodes plus edges, past which holders are skipped (--graph-limit)
    # What the caller will need afterwards, such as its templates. A large analysis sees to it while a core is idle.
    prepare: Callable[[], object] = lambda: None


def make_options(binaries: Path | None, include_contents: bool, graph_limit: int | None = None) -> Options:
    if binaries is not None and not binaries.is_dir():
        raise DumpscopeError(f"{binaries}: there is no such folder. Give --binaries the folder that holds the files.")
    return Options(Binaries(binaries), include_contents, DEFAULT_GRAPH_LIMIT if graph_limit is None else graph_limit)
