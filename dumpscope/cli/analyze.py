import argparse
from functools import partial
from pathlib import Path

from dumpscope.cli import failing, outputs, tuning
from dumpscope.cli.progress import progress_bar

SUMMARY = "Explain the memory in a core, a minidump, a heap dump, /proc files, a snapshot or pasted text."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    outputs.add_input(parser, "input", "a file or folder, recognized by its content; - is standard input")
    outputs.add_output_flags(parser, "INPUT's name plus .html")
    parser.add_argument("--csv", metavar="PATH", help="write the region table as CSV")
    parser.add_argument("--smaps", metavar="FILE", help="a copy of /proc/PID/smaps, to add residency to a core")
    add_analysis_flags(parser)
    parser.add_argument("--include-contents", action="store_true", help="add samples of memory, which may be secret")
    failing.add_flag(parser, "a finding")


def add_analysis_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--binaries", metavar="DIR", type=Path, help="the dump's programs and libraries, for names")
    parser.add_argument("--graph-limit", metavar="N", type=int, help="skip holders past N objects plus references")
    parser.add_argument("--verbose", action="store_true", help="log each pass, its time, and the heaps it rejects")


def run(arguments: argparse.Namespace) -> int:
    outputs.require_inputs(arguments, "analyze INPUT", "input")
    default_html = outputs.base_name(arguments.input) + ".html"
    paths = outputs.plan_outputs(arguments, [arguments.input, arguments.smaps], default_html)

    from dataclasses import replace

    from dumpscope.analysis import analyze_input
    from dumpscope.cli.documents import deliver, prepare_to_deliver
    from dumpscope.options import make_options
    from dumpscope.render.words import unread_parts
    from dumpscope.support.columns import has_files
    from dumpscope.support.parallel import meanwhile

    options = make_options(arguments.binaries, arguments.include_contents, arguments.graph_limit)
    options = replace(options, prepare=partial(prepare_to_deliver, paths))
    tuning.set_libraries_aside()
    with progress_bar() as progress:
        report = analyze_input(arguments.input, options, smaps=arguments.smaps, progress=progress)
    with meanwhile(tuning.free_tables, has_files()):
        deliver(report, paths, arguments.input)
    unread = unread_parts(report.source.incomplete)
    doubt = unread and f"an analysis that did not finish: {unread} could not be read"
    return failing.exit_status(arguments.fail_on, report.findings, doubt, were_shown=not paths)
