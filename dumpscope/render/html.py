"""HTML pages. The one-file report and the app use the same templates."""

import base64
import gzip
import importlib.util
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import msgspec
import pandas as pd
from markupsafe import Markup, escape

from dumpscope.render import diff_words, figures, markdown, stacks, stated, timeline, words
from dumpscope.render.sections import section_order
from dumpscope.render.wait_graph import wait_graph
from dumpscope.report.diff import Diff
from dumpscope.report.hangs import Hangs, exception_words
from dumpscope.report.regions import KIND_NAMES, MEASURES, measure_column
from dumpscope.report.report import Report
from dumpscope.report.serialize import Region, region_rows, to_json
from dumpscope.report.totals import measure_meaning, measure_name
from dumpscope.support import text
from dumpscope.support.resources import resource_folder
from dumpscope.support.version import VERSION

PLOTLY = "plotly.min.js"
PAGE_SCRIPTS = ("format.js", "treemap.js", "regions.js", "page.js")
THEME_SCRIPT = "theme.js"  # it runs before anything is drawn
REPORT_SCRIPTS = (THEME_SCRIPT, PLOTLY, *PAGE_SCRIPTS)
UNKNOWN = "–"


def report_page(report: Report, **context: Any) -> str:
    return render("report.html", report=report, markdown=markdown.report_markdown(report), **context)


def diff_page(diff: Diff, **context: Any) -> str:
    return render("diff.html", diff=diff, markdown=markdown.diff_markdown(diff), **context)


def render(template: str, **context: Any) -> str:
    """With `served=True`, a page links to the app's static files. Otherwise it holds them."""
    return _environment().get_template(template).render(context)


def load_usual_templates() -> None:
    """Those of nearly every dump's report."""
    sections = (f"sections/{name}" for name in ("ledger", "holders", "glibc", "leaks", "threads", "modules", "regions"))
    for name in ("report", "base", "macros", "findings", "process", "wait_graph", *sections):
        _environment().get_template(f"{name}.html")


def plotly_path() -> Path:
    """The library that the plotly package ships. Importing the package itself would only cost time."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).parent / "package_data" / PLOTLY


def stylesheet() -> str:
    files = sorted(resource_folder("static").glob("*.css"), key=lambda file: (file.name != "base.css", file.name))
    return "".join(file.read_text("utf-8") for file in files)


def script(name: str) -> str:
    return (plotly_path() if name == PLOTLY else resource_folder("static") / name).read_text("utf-8")


def _prose(value: str | None) -> Markup:
    spans = words.code_spans(value or "")
    return Markup().join(Markup("<code>%s</code>") % piece if code else escape(piece) for piece, code in spans)


def _payload(document: msgspec.Struct) -> str:
    return base64.b64encode(gzip.compress(to_json(document), 6, mtime=0)).decode()


def _largest_regions(regions: pd.DataFrame, basis: str | None, count: int) -> list[Region]:
    return region_rows(regions.sort_values([measure_column(basis), "size"], ascending=False).head(count))


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Kept beside Python's own compiled files, since compiling the templates takes longer than a small analysis."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # a read-only installation
            super().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource_folder("templates")),
        bytecode_cache=_CompiledTemplates(str(Path(__file__).with_name("__pycache__"))),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        size=lambda count: UNKNOWN if count is None else text.size(count),
        signed_size=lambda count: UNKNOWN if count is None else text.signed_size(count),
        number=lambda count: UNKNOWN if count is None else f"{count:,}",
        signed_number=lambda count: UNKNOWN if count is None else f"{count:+,}".replace("-", "−") if count else "0",
        percent=lambda part, whole: UNKNOWN if part is None or whole is None else text.percent(part, whole),
        counted=text.counted,
        duration=text.duration,
        rate=text.rate,
        file_name=text.file_name,
        quote=quote,
        prose=_prose,
        measure_name=measure_name,
        measure_meaning=measure_meaning,
        payload=_payload,
        part_bytes=lambda part, node: sum(child.bytes for child in node.children if child.id == part),
        fields=lambda struct: msgspec.structs.asdict(struct).items(),
    )
    environment.globals.update(
        figures=figures,
        stated=stated,
        stacks=stacks,
        wait_graph=wait_graph,
        Hangs=Hangs,
        exception_words=exception_words,
        words=words,
        section_order=section_order,
        timeline=timeline,
        diff_words=diff_words,
        inspect_command=text.inspect_command,
        stacked_paths=figures.stacked_paths,
        largest_regions=_largest_regions,
        known_measures=lambda regions: [name for name in MEASURES if regions[name].any()],
        stylesheet=stylesheet,
        script=script,
        PLOTLY=PLOTLY,
        THEME_SCRIPT=THEME_SCRIPT,
        PAGE_SCRIPTS=PAGE_SCRIPTS,
        KIND_NAMES=KIND_NAMES,
        VERSION=VERSION,
    )
    return environment
