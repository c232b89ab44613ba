"""A core's region table, from its PT_LOAD headers and its list of mapped files."""

import numpy as np
import pandas as pd

from dumpscope.ingest.capture import ordered
from dumpscope.ingest.elfcore.notes import CoreNotes
from dumpscope.process.dump import Module
from dumpscope.report.regions import numbers, region_table
from dumpscope.support.ranges import Array, Ranges, selected

# By p_flags. A core does not say whether a mapping is shared.
PERMISSIONS = np.array(["---?", "--x?", "-w-?", "-wx?", "r--?", "r-x?", "rw-?", "rwx?"], object)
ALWAYS_SHARED = ("/dev/zero (deleted)", "/SYSV")


def core_regions(loads: Array, notes: CoreNotes, warnings: list[str]) -> pd.DataFrame:
    start, size = loads["vaddr"].astype(np.uint64), loads["memsz"].astype(np.uint64)
    perms = PERMISSIONS[loads["flags"] & 7]
    files = sorted(file for file in notes.files if file.end < 1 << 63)
    file_start, file_end, file_offset = (np.array([file[field] for file in files], np.uint64) for field in range(3))
    mapped = Ranges(file_start.view(np.int64), file_end.view(np.int64))

    if notes.writer == "createdump" and len(start):
        start, size, perms = _join_pieces(*_cut_pieces(start, size, perms, np.union1d(file_start, file_end)), mapped)
    if notes.writer != "kernel":  # gcore and createdump leave out the mappings that they do not save
        absent = mapped - Ranges.of(start.view(np.int64), (start + size).view(np.int64))
        start = np.r_[start, absent.start.view(np.uint64)]
        size = np.r_[size, (absent.end - absent.start).view(np.uint64)]
        perms = np.r_[perms, np.full(len(absent), None)]

    file = mapped.index(start.view(np.int64))  # -1 picks the entry that is appended for "none"
    columns = {
        "start": start,
        "size": size,
        "perms": perms,
        "path": np.array([*(each.path for each in files), None], object)[file],
        "offset": np.where(file >= 0, np.r_[file_offset - file_start, np.uint64(0)][file] + start, 0),
        "backing": np.where(file >= 0, "file", "anonymous").astype(object) if files else None,
    }
    return ordered(region_table(columns), warnings)


def _cut_pieces(start: Array, size: Array, perms: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """createdump writes neighbouring mappings as one header if their permissions agree. The result is sorted."""
    order = np.argsort(start, kind="stable")
    start, end, perms = start[order], (start + size)[order], perms[order]
    row = np.searchsorted(start, bounds) - 1
    row, cuts = selected((row, bounds), (row >= 0) & (bounds < end[row]))
    start, end = np.insert(start, row + 1, cuts), np.insert(end, row, cuts)
    return start, end - start, np.insert(perms, row, perms[row])


def _join_pieces(start: Array, size: Array, perms: Array, mapped: Ranges) -> tuple[Array, Array, Array]:
    """createdump writes one mapping as many headers. They must be sorted."""
    file = mapped.index(start.view(np.int64))
    continues = (start[1:] == (start + size)[:-1]) & (perms[1:] == perms[:-1]) & (file[1:] == file[:-1])
    first = np.flatnonzero(np.r_[True, ~continues])
    return start[first], np.add.reduceat(size, first), perms[first]


def name_module_regions(regions: pd.DataFrame, modules: list[Module]) -> None:
    """For a core with no list of files: a region that lies inside a module is part of it."""
    start = numbers(regions, "start")
    for module in modules:
        inside = (start >= module.base) & (start + numbers(regions, "size") <= module.base + module.size)
        regions.loc[inside, ["path", "backing"]] = [module.path, "image"]


def settle_sharing(regions: pd.DataFrame, modules: list[Module]) -> None:
    """Replaces the "?" in permissions where the kind of mapping leaves no doubt."""
    images = {module.path for module in modules if module.id and module.path}

    def settled(perms: str | None, path: str | None, backing: str | None) -> str | None:
        if perms and (backing in ("anonymous", "image") or path in images):
            return perms[:3] + "p"
        return perms[:3] + "s" if perms and path and path.startswith(ALWAYS_SHARED) else perms

    columns = (regions[name].tolist() for name in ("perms", "path", "backing"))
    regions["perms"] = pd.Series(list(map(settled, *columns)), dtype=object)
