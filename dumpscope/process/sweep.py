"""Stacks the passes' claims on the region table, and weighs each piece against the footprint."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from dumpscope.process.claims import Claims, Layer
from dumpscope.process.footprint import Footprint
from dumpscope.report.ledger import (
    NOT_LOCATED,
    UNEXPLAINED,
    Label,
    LabelPath,
    Ledger,
    Part,
    kind_label,
    ledger_from_parts,
)
from dumpscope.report.regions import Kind, measure_column, numbers
from dumpscope.support.parallel import in_parallel
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.searching import count_below
from dumpscope.support.text import file_name

RANGES_PER_WINDOW = 1 << 16  # keeps the sweep's temporaries in the processor's cache
HEAP_LAYERS = (Layer.ALLOCATOR, Layer.RUNTIME)
OWNERLESS_KINDS = (Kind.ANONYMOUS, Kind.HEAP, Kind.UNKNOWN)


def mark_heaps(
    regions: pd.DataFrame, footprint: Footprint, claims: Sequence[Claims]
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The table, with anonymous regions that allocators mostly claim turned into heaps, and the starts of each heap's.

    A region that several heaps share is the one's that has most of it.
    """
    rows = footprint.regions
    claimed = np.zeros(len(rows), np.int64)
    by_heap: dict[Label, Array] = {}
    for layer in HEAP_LAYERS:
        in_layer = np.zeros(len(rows), np.int64)
        for each in (each for each in claims if each.layer == layer and len(each.ranges)):
            amounts = _claimed_by_row(rows, [each])
            in_layer += amounts
            for heap in each.paths[0][:1]:
                by_heap[heap] = by_heap.get(heap, 0) + amounts
        claimed = np.maximum(claimed, in_layer)
    is_heap = regions["kind"].isin(OWNERLESS_KINDS).to_numpy() & (claimed > (rows.end - rows.start) // 2)
    table, starts = regions.assign(kind=regions["kind"].mask(is_heap, Kind.HEAP.value)), {}
    largest = np.argmax([np.zeros(len(rows)), *by_heap.values()], axis=0)
    for place, heap in enumerate(by_heap, 1):
        own = (table["kind"] == Kind.HEAP).to_numpy() & (largest == place)
        table.loc[own & table["owner"].isna().to_numpy(), "owner"] = heap.name
        starts[heap.id] = list(map(hex, table["start"][own].tolist()))
    return table, starts


def build_ledger(
    regions: pd.DataFrame, footprint: Footprint, claims: Sequence[Claims], stated: dict[str, list[Part]]
) -> Ledger | None:
    if footprint.basis is None or footprint.total is None:
        return None
    parts = stated.get(footprint.basis, [])
    if not parts:
        row_label, row_paths = _region_paths(regions)
        parts = list(_unlocated_parts(footprint, claims, row_label, row_paths))
        parts += _located_parts(footprint, claims, row_label, row_paths)
        parts = list(map(_marked_if_ownerless, parts))
    return ledger_from_parts(
        footprint.basis, footprint.total, parts, zeros_known=bool(footprint.memory and len(footprint.pages))
    )


def ledger_of_regions(regions: pd.DataFrame, basis: str) -> Ledger:
    """A ledger by kind, file and owner alone, on any measure that the rows have."""
    parts = list(map(_marked_if_ownerless, parts_of_regions(regions, numbers(regions, measure_column(basis)))))
    return ledger_from_parts(basis, sum(part.bytes for part in parts), parts)


def parts_of_regions(regions: pd.DataFrame, amounts: Array) -> list[Part]:
    """Sums one amount per row by kind, file and owner."""
    row_label, row_paths = _region_paths(regions)
    sums = np.zeros(len(row_paths), np.int64)
    np.add.at(sums, row_label, amounts)
    return [Part(path, amount) for path, amount in zip(row_paths, sums.tolist(), strict=True) if amount]


def _marked_if_ownerless(part: Part) -> Part:
    """Anonymous memory is not explained by being called that."""
    return part._replace(path=(*part.path, UNEXPLAINED)) if len(part.path) == 1 and _ownerless(part.path) else part


def _ownerless(path: LabelPath) -> bool:
    return path[0].id in OWNERLESS_KINDS


def _region_paths(regions: pd.DataFrame) -> tuple[Array, list[LabelPath]]:
    numbered: dict[tuple[str, str | None, str | None], int] = {}
    keys = zip(regions["kind"].tolist(), regions["owner"].tolist(), regions["path"].tolist(), strict=True)
    row_label = np.array([numbered.setdefault(key, len(numbered)) for key in keys], np.int64)
    paths: list[LabelPath] = []
    for kind, owner, path in numbered:
        if owner:
            paths.append((kind_label(kind), Label(owner, owner)))
        elif path and kind not in OWNERLESS_KINDS:
            paths.append((kind_label(kind), Label(path, file_name(path))))
        else:
            paths.append((kind_label(kind),))
    return row_label, paths


def _claimed_by_row(rows: Ranges, claims: Sequence[Claims]) -> Array:
    claimed = np.zeros(len(rows), np.int64)
    for each in claims:
        claimed += each.ranges.overlap(rows.start, rows.end)
    return claimed


def _unlocated_parts(
    footprint: Footprint, claims: Sequence[Claims], row_label: Array, row_paths: list[LabelPath]
) -> Iterator[Part]:
    rows = np.flatnonzero(footprint.unlocated)
    if not len(rows):
        return
    # Only where a claim divides the region does it matter which of its pages are meant.
    divided = _claimed_by_row(footprint.regions[rows], claims) > 0
    sums = pd.Series(footprint.unlocated[rows]).groupby([row_label[rows], divided]).sum()
    for (label, is_divided), amount in sums.items():
        yield Part(row_paths[label] + ((NOT_LOCATED,) if is_divided else ()), int(amount))


def _located_parts(
    footprint: Footprint, claims: Sequence[Claims], row_label: Array, row_paths: list[LabelPath]
) -> list[Part]:
    if not len(footprint.pages):
        return []
    order = np.argsort(footprint.regions.start, kind="stable")
    base = Claims(Layer.MAPPING, footprint.regions[order], row_label[order], row_paths)
    zeros = Claims.all_of(Layer.MAPPING, footprint.memory.zero_pages)
    stack = [base, zeros, *sorted(claims, key=lambda each: each.layer)]
    sums: dict[tuple[int, ...], int] = {}
    windows = _windows([footprint.pages, *(each.ranges for each in stack)])
    for weights in in_parallel(lambda window: list(_sweep(footprint.pages, stack, *window)), windows):
        for labels, weight in weights:
            sums[labels] = sums.get(labels, 0) + weight
    return [
        Part(_path(row_paths[region], stack[2:], labels), weight, weight if zero >= 0 else 0)
        for (region, zero, *labels), weight in sums.items()
    ]


def _path(region_path: LabelPath, claims: Sequence[Claims], labels: Sequence[int]) -> LabelPath:
    by_layer: dict[Layer, LabelPath] = {}
    for each, label in zip(claims, labels, strict=True):
        if label >= 0:
            by_layer.setdefault(each.layer, each.paths[label])  # within a layer, the earlier pass wins
    # The kernel can merge a thread's stack with a neighbouring chunk into one region.
    if (_ownerless(region_path) or region_path[0].id == Kind.STACK) and any(layer in by_layer for layer in HEAP_LAYERS):
        region_path = (kind_label(Kind.HEAP),)
    return sum(by_layer.values(), region_path)


def _windows(sets: Sequence[Ranges]) -> Iterator[tuple[int, int]]:
    low, high = sets[0].start[0], sets[0].end[-1]
    cuts = np.concatenate([[low, high], *(ranges.start[::RANGES_PER_WINDOW] for ranges in sets)])
    return pairwise(np.unique(np.clip(cuts, low, high)).tolist())


def _sweep(pages: Ranges, stack: Sequence[Claims], low: int, high: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The footprint's bytes in one window, summed by the label that each set of claims gives them."""
    visible = [
        _clip(each, low, high) for each in (Claims.all_of(Layer.MAPPING, pages[_rows(pages, low, high)]), *stack)
    ]
    edges = np.sort(np.concatenate([side for start, end, _ in visible for side in (start, end)]), kind="stable")
    if not len(visible[0][0]):
        return
    edges = edges[np.r_[True, edges[1:] != edges[:-1]]]
    in_footprint, *labels = (_labels_between(edges, *each) for each in visible)
    weight = np.where(in_footprint >= 0, np.diff(edges), 0)
    key, key_count = np.zeros(len(weight), np.int64), 1
    for column in labels:
        least, most = int(column.min()), int(column.max())
        if most > least:
            key, key_count = key * (most - least + 1) + (column - least), key_count * (most - least + 1)
        if key_count > RANGES_PER_WINDOW:
            key, distinct = pd.factorize(key)
            key_count = len(distinct)
    example = np.zeros(key_count, np.int64)
    example[key] = np.arange(len(key))
    sums = np.zeros(key_count, np.int64)
    np.add.at(sums, key, weight)
    used = np.flatnonzero(sums)
    columns = (column[example[used]].tolist() for column in labels)
    yield from zip(zip(*columns, strict=True), sums[used].tolist(), strict=True)


def _rows(ranges: Ranges, low: int, high: int) -> slice:
    return slice(int(np.searchsorted(ranges.end, low, "right")), int(np.searchsorted(ranges.start, high)))


def _clip(claims: Claims, low: int, high: int) -> tuple[Array, Array, Array]:
    rows = _rows(claims.ranges, low, high)
    return np.maximum(claims.ranges.start[rows], low), np.minimum(claims.ranges.end[rows], high), claims.label[rows]


def _labels_between(edges: Array, start: Array, end: Array, label: Array) -> Array:
    """The label of each piece between two edges, or -1."""
    bounds = np.zeros(2 * len(start) + 2, np.int64)
    bounds[1:-1:2], bounds[2:-1:2] = count_below(edges, start), count_below(edges, end)
    bounds[-1] = len(edges) - 1
    values = np.full(2 * len(start) + 1, -1, np.int32)
    values[1::2] = label
    # The running maximum cuts off a claim that overlaps the one before it, as a damaged heap's can.
    return np.repeat(values, np.diff(np.maximum.accumulate(bounds)))
