"""Many dumps, grouped by their causes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from dumpscope.model.errors import DumpscopeError
from dumpscope.model.snapshot import PROC_FILES
from dumpscope.model.triage import Cause, TriagedDump


def find_inputs(paths: Iterable[str], ours: Iterable[Path]) -> list[Path]:
    """Every file under the paths, less hidden ones and our own outputs. A copied /proc/PID folder is one input."""
    left_out = {path.resolve() for path in ours}

    def under(folder: Path) -> Iterator[Path]:
        for parent, folders, files in os.walk(folder):
            folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name) not in left_out)
            if set(files) & set(PROC_FILES) and set(files) <= {*PROC_FILES, "meminfo"}:
                yield Path(parent)
            else:
                yield from (
                    Path(parent, name) for name in sorted(files) if name[0] != "." and Path(parent, name).is_file()
                )

    found: list[Path] = []
    for path in map(Path, paths):
        if not path.is_dir() and not path.is_file():
            raise DumpscopeError(f"{path}: there is no such file or folder. Check the path.")
        found += under(path.resolve()) if path.is_dir() else [path.resolve()]
    return [path for path in dict.fromkeys(found) if path not in left_out]


def group_by_cause(dumps: Iterable[TriagedDump]) -> list[Cause]:
    members: dict[tuple[str | None, str | None], list[TriagedDump]] = {}
    for dump in sorted(dumps, key=lambda dump: (-((dump.finding and dump.finding.bytes) or 0), dump.path)):
        if dump.error is None:
            members.setdefault((dump.finding.id if dump.finding else None, dump.signature), []).append(dump)
    causes = []
    for key, own in members.items():
        sizes = [dump.finding.bytes for dump in own if dump.finding and dump.finding.bytes is not None]
        causes.append(Cause(*key, len(own), sum(sizes) if sizes else None, own))
    return sorted(causes, key=lambda cause: (cause.finding is None, -cause.count, -(cause.bytes or 0)))
