"""Sends a Report or a Diff to the places that were asked for, or else to the terminal."""

import importlib
from collections.abc import Mapping

from dumpscope.cli.outputs import write_outputs
from dumpscope.render.csv import regions_csv
from dumpscope.report.diff import Diff
from dumpscope.report.report import Report
from dumpscope.report.serialize import to_json


def deliver(document: Report | Diff, paths: Mapping[str, str], dump: str) -> None:
    """`dump` is the input as the user typed it: of two, the later."""
    if not paths:
        _print(document, dump)
    renderers = {"json": lambda: to_json(document) + b"\n", "html": lambda: _page(document).encode()}
    if isinstance(document, Report):
        renderers["csv"] = lambda: regions_csv(document).encode()
    write_outputs(paths, renderers)


def prepare_to_deliver(paths: Mapping[str, str]) -> None:
    """Loads what `deliver` will need for a Report."""
    if "html" in paths:
        from dumpscope.render import html

        html.load_usual_templates()
    elif not paths:
        importlib.import_module("dumpscope.render.terminal")


def _page(document: Report | Diff) -> str:
    from dumpscope.render import html

    return html.report_page(document) if isinstance(document, Report) else html.diff_page(document)


def _print(document: Report | Diff, dump: str) -> None:
    from dumpscope.render import console, terminal

    if isinstance(document, Report):
        terminal.print_report(document, console.terminal(), dump)
    else:
        terminal.print_diff(document, console.terminal(), dump)
