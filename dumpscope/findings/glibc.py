from collections.abc import Iterator

from dumpscope.model.report import Finding, ProcessReport


def glibc_findings(process: ProcessReport) -> Iterator[Finding]:
    yield from ()
