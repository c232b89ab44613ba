from collections.abc import Iterator

from dumpscope.model.report import Finding, Report


def torch_findings(report: Report) -> Iterator[Finding]:
    yield from ()
