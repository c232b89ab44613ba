"""The pipeline: from an input to its Report."""

import os
from datetime import UTC, datetime
from pathlib import Path

from dumpscope.findings import find_causes
from dumpscope.ingest import STANDARD_INPUT, read_input
from dumpscope.ingest.residency import add_residency
from dumpscope.model.dump import Dump, Process
from dumpscope.model.progress import Progress, silent
from dumpscope.model.ranges import hex_address
from dumpscope.model.regions import REPORTED_COLUMNS
from dumpscope.model.report import Heaps, ModuleReport, ProcessReport, Report, Source
from dumpscope.model.stacks import ThreadReport
from dumpscope.model.sweep import build_ledger, mark_heaps
from dumpscope.model.text import clean_name
from dumpscope.model.version import VERSION
from dumpscope.passes.address_space import free_address_space
from dumpscope.passes.classify import classify
from dumpscope.passes.commit import read_commit
from dumpscope.passes.cpython import read_cpython
from dumpscope.passes.cuda import read_cuda
from dumpscope.passes.dotnet import read_dotnet
from dumpscope.passes.gaps import input_gaps, measure_warnings
from dumpscope.passes.glibc import name_pinners, read_glibc
from dumpscope.passes.group import summarize_group
from dumpscope.passes.options import Options
from dumpscope.passes.retention import find_holders
from dumpscope.passes.runner import PassRunner
from dumpscope.passes.runtimes import read_runtimes
from dumpscope.passes.stacks import read_stacks


def analyze_input(
    path: str | Path,
    options: Options,
    *,
    smaps: str | Path | None = None,
    name: str | None = None,
    progress: Progress = silent,
) -> Report:
    name = name or input_name(path)
    dump = read_input(path, name, progress)
    if smaps is not None:
        add_residency(dump, read_input(smaps, input_name(smaps), progress), input_name(smaps))
    return dump if isinstance(dump, Report) else _analyze_dump(dump, name, options, progress)


def input_name(path: str | Path) -> str:
    return "stdin" if path == STANDARD_INPUT else clean_name(os.path.basename(os.path.abspath(path)) or str(path))


def _analyze_dump(dump: Dump, name: str, options: Options, progress: Progress) -> Report:
    runners = [PassRunner(progress) for _ in dump.processes]
    processes = [_analyze_process(each, options, run) for each, run in zip(dump.processes, runners, strict=True)]
    source = Source(
        name,
        dump.format,
        VERSION,
        includes_contents=options.include_contents,
        warnings=list(dict.fromkeys(dump.warnings + [text for run in runners for text in run.warnings])),
        gaps=list(dict.fromkeys(dump.gaps + [gap for run in runners for gap in run.gaps])),
        writer=dump.writer,
        time=datetime.fromtimestamp(dump.time, UTC).isoformat() if dump.time else None,
    )
    report = Report(source=source, machine=dump.machine, events=dump.events, processes=processes)
    report.group = summarize_group(dump, processes)
    report.findings = find_causes(report)
    return report


def _analyze_process(process: Process, options: Options, run: PassRunner) -> ProcessReport:
    process.regions = classify(process)
    run.gaps += input_gaps(process)
    run.warnings += measure_warnings(process)
    glibc = run("malloc heap", read_glibc, process)
    run("other runtimes' heaps", read_runtimes, process, glibc)
    process.regions = run.with_owners(process.regions)  # so that holders are named after those heaps
    cuda = run("GPU code", read_cuda, process, glibc, options)
    python = run("Python heap", read_cpython, process, glibc.allocations if glibc else None, options)
    dotnet = run(".NET heap", read_dotnet, process, options)
    if glibc and python and python.type_names:
        run("types that pin the malloc heap", name_pinners, glibc, python.type_names)
    graphs = [heap.graph for heap in (python, dotnet) if heap and heap.graph]
    holders = run("holders", find_holders, process, glibc, graphs, options)
    stacks = run("stacks", read_stacks, process, glibc, python, options)
    commit = run("commit charge", read_commit, process, options)

    run.progress("Adding up", None)
    regions = run.with_owners(process.regions)
    stated = process.stated_heaps
    return ProcessReport(
        pid=process.pid,
        name=process.name,
        parent_pid=process.parent_pid,
        os=process.os,
        arch=process.arch,
        totals=process.totals,
        ledger=build_ledger(regions, process.footprint, run.claims, process.stated_parts),
        crash=stacks.summary.crash if stacks else process.crash,
        heaps=Heaps(
            glibc=glibc.summary if glibc else stated.glibc,
            cpython=python.summary if python else None,
            dotnet=dotnet.summary if dotnet else stated.dotnet,
            torch=stated.torch,
            ghc=stated.ghc,
        ),
        holders=holders.summary if holders else None,
        cuda=cuda.summary if cuda else None,
        commit=commit.summary if commit else None,
        free_address_space=free_address_space(process),
        threads=stacks.summary.threads if stacks else [ThreadReport(each.id, each.name) for each in process.threads],
        modules=[ModuleReport(m.name, m.path, hex_address(m.base), m.size, m.id) for m in process.modules],
        regions=mark_heaps(regions, process.footprint, run.claims)[list(REPORTED_COLUMNS)],
    )
