from collections.abc import Iterator

from dumpscope.model.report import Finding, ProcessReport


def cpython_findings(process: ProcessReport) -> Iterator[Finding]:
    yield from ()
