from collections.abc import Iterator

from dumpscope.model.report import Finding, ProcessReport


def dotnet_findings(process: ProcessReport) -> Iterator[Finding]:
    yield from ()
