"""The public functions and classes."""

from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from msgspec import to_builtins
from msgspec.structs import asdict

from dumpscope.analysis import analyze_input
from dumpscope.compare import compare
from dumpscope.options import make_options
from dumpscope.questions import Questions, parse_address
from dumpscope.questions.tables import object_table
from dumpscope.report import diff as diff_model
from dumpscope.report import report as report_model
from dumpscope.report.answers import Question
from dumpscope.report.serialize import to_json
from dumpscope.support.errors import DumpscopeError
from dumpscope.support.text import clean_name

StrPath = str | PathLike[str]


class Report(report_model.Report, kw_only=True, eq=False):
    """The result of an analysis. `processes[i].regions` is a pandas DataFrame."""

    def to_json(self) -> str:
        return to_json(self).decode()

    def to_html(self) -> str:
        """One page that works offline."""
        from dumpscope.render.html import report_page

        return report_page(self)


class Diff(diff_model.Diff, kw_only=True):
    """What changed between two reports."""

    def to_json(self) -> str:
        return to_json(self).decode()

    def to_html(self) -> str:
        """One page that works offline."""
        from dumpscope.render.html import diff_page

        return diff_page(self)


def analyze(
    path: StrPath, *, smaps: StrPath | None = None, binaries: StrPath | None = None, include_contents: bool = False
) -> Report:
    """Analyzes a dump, or opens a saved report. Raises DumpscopeError for an input that cannot be used."""
    options = make_options(Path(binaries) if binaries else None, include_contents)
    return Report(**asdict(analyze_input(Path(path), options, smaps=Path(smaps) if smaps else None)))


def diff(a: Report | StrPath, b: Report | StrPath) -> Diff:
    """What changed from `a` to `b`. Each is a Report, or anything that `analyze` takes."""
    before, after = (side if isinstance(side, Report) else analyze(side) for side in (a, b))
    return Diff(**asdict(compare(before, after)))


class OpenDump:
    """A dump whose objects can be asked about. An address is an integer, or a string such as "0x7f3a10".

    Tables have `address`, `type`, `size` and `retained`: the bytes that dropping the object would free, or null where
    nothing reaches it. With `include_contents` they have a `preview` too.
    """

    def __init__(self, questions: Questions) -> None:
        self._open: Questions | None = questions
        self.report = Report(**asdict(questions.report))

    def objects(self, type: str | None = None) -> pd.DataFrame:
        """All objects and native blocks, or those of one type, in the order of their addresses."""
        nodes = self._questions.nodes
        some = np.flatnonzero(nodes.graph.size) if type is None else nodes.of_types(self._questions.types_named(type))
        return object_table(nodes, some)

    def references(self, address: int | str) -> pd.DataFrame:
        """What the object refers to. `via` is the field or slot, and `keeps` is false where a better path exists."""
        nodes, node = self._questions.nodes, self._node(address)
        targets, keeps = nodes.references(node)
        return object_table(nodes, targets, via=pd.Series(nodes.vias(node, targets), dtype=object), keeps=keeps)

    def referrers(self, address: int | str) -> pd.DataFrame:
        """What refers to the object, with the same columns. A root is no object: `path` gives that."""
        nodes, node = self._questions.nodes, self._node(address)
        sources, keeps = nodes.referrers(node)
        return object_table(nodes, sources, via=pd.Series(nodes.vias_to(sources, node), dtype=object), keeps=keeps)

    def path(self, address: int | str) -> list[str]:
        """The steps from a root to the object. Empty where nothing reaches it."""
        paths, node = self._questions.nodes.paths, self._node(address)
        return paths.spell(paths.to(node)) if paths.reach.number[node] else []

    def describe(self, address: int | str) -> dict[str, Any]:
        """The `region`, `block`, `object` and `holder` at any mapped address. Each is None where there is none."""
        place = to_builtins(self._questions.answer(Question(hex(_number(address)))).place)
        return {key: place[key] for key in ("address", "region", "block", "object", "holder")}

    def close(self) -> None:
        """Lets go of the file and the graph. `report` stays."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _questions(self) -> Questions:
        if self._open is None:
            raise DumpscopeError("The dump is closed. Ask inside the `with` block, or open it again.")
        return self._open

    def _node(self, address: int | str) -> int:
        return self._questions.node_at(_number(address))


def _number(address: int | str) -> int:
    number = parse_address(address) if isinstance(address, str) else int(address)
    if number is None or number < 0:
        raise DumpscopeError(
            f"{clean_name(repr(address))} is not an address. Give an integer, or hex that starts with 0x."
        )
    return number


def open(
    path: StrPath, *, binaries: StrPath | None = None, include_contents: bool = False, pid: int | None = None
) -> OpenDump:
    """Analyzes a dump, and keeps it open for questions. `pid` chooses among several processes."""
    return OpenDump(Questions(Path(path), make_options(Path(binaries) if binaries else None, include_contents), pid))
