"""The `dumpscope` command. Each subcommand imports its work only when it runs, so that --help is instant."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from dumpscope.cli import (
    analyze,
    completion,
    demo,
    diff,
    explore,
    inspect,
    serve,
    snapshot,
    stacks,
    streams,
    triage,
    watch,
)
from dumpscope.cli.head_start import start_compiling
from dumpscope.cli.log import show_log
from dumpscope.cli.tuning import tune_for_one_analysis
from dumpscope.support.errors import INPUT_SHRANK, DumpscopeError, explain_failure
from dumpscope.support.first_compile import on_first_compile
from dumpscope.support.text import printable
from dumpscope.support.version import VERSION

COMMANDS = (analyze, inspect, explore, stacks, diff, snapshot, watch, serve, triage, demo, completion)
EXIT_UNUSABLE, EXIT_INTERRUPTED, EXIT_PIPE_CLOSED = 2, 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dumpscope",
        description="Where did the memory go, why, and what do I change? Answers from a dump alone, with no symbols.",
        epilog="Start with: dumpscope analyze core.123 --html",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dumpscope {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        own = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False)
        command.add_arguments(own)
        own.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        streams.replace_closed_streams()
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # a shell is asking what could come next
        from argcomplete import autocomplete

        autocomplete(parser)
    arguments = parser.parse_args(argv)
    show_log(getattr(arguments, "verbose", False))
    # Nothing here multiplies matrices, and starting BLAS threads slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if argv is None and arguments.run in (analyze.run, diff.run, stacks.run):
        tune_for_one_analysis()
    if argv is None:
        on_first_compile.append(start_compiling)
        streams.exit_on_bus_error(f"dumpscope: {INPUT_SHRANK}\n", EXIT_UNUSABLE)
    for name in ("SIGTERM", "SIGHUP"):  # so that unfinished files are removed; nohup's choice stands
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except DumpscopeError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:
        if (cause := explain_failure(error)) is None:
            raise
        streams.discard(sys.stdout)  # or the exit would flush, and fail, again
        return EXIT_PIPE_CLOSED if isinstance(error, BrokenPipeError) else _fail(cause)
    return status


def _fail(message: str) -> int:
    try:
        print(f"dumpscope: {printable(message)}", file=sys.stderr)
    except OSError:
        streams.discard(sys.stderr)
    return EXIT_UNUSABLE
