from collections.abc import Iterator

from dumpscope.model.report import Finding, Report


def commit_findings(report: Report) -> Iterator[Finding]:
    yield from ()
