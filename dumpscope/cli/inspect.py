import argparse
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from dumpscope.cli import outputs
from dumpscope.cli.analyze import add_analysis_flags
from dumpscope.cli.progress import progress_bar
from dumpscope.support.version import VERSION

if TYPE_CHECKING:
    from dumpscope.questions import Questions

SUMMARY = "Ask a dump about one type, holder or address."
WORTH_KEEPING = 1.5  # seconds of analysis: several times as long as asking a kept dump takes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_arguments(parser)
    parser.add_argument("what", metavar="WHAT", nargs="?", help="an address, a type's name or a holder's name")
    parser.add_argument("--json", action="store_true", help="write the answer as JSON")
    parser.add_argument("--close", action="store_true", help="keep no dump open for the next question")


def add_dump_arguments(parser: argparse.ArgumentParser) -> None:
    outputs.add_input(parser, "dump", "a core, a full minidump, a heap dump, or a snapshot with memory")
    parser.add_argument("--pid", type=int, help="the process, where the dump has several")
    add_analysis_flags(parser)
    parser.add_argument("--include-contents", action="store_true", help="show values and keys, which may be secret")


def open_dump(arguments: argparse.Namespace) -> "Questions":
    from dumpscope.options import make_options
    from dumpscope.questions import Questions

    options = make_options(arguments.binaries, arguments.include_contents, arguments.graph_limit)
    with progress_bar() as progress:
        return Questions(arguments.dump, options, arguments.pid, progress=progress)


def run(arguments: argparse.Namespace) -> int:
    import msgspec

    from dumpscope.cli import keeper
    from dumpscope.render.answers import print_answer
    from dumpscope.render.console import terminal
    from dumpscope.report.answers import Question

    close = keeper.Request("", Question())
    if arguments.close and arguments.dump is None:
        keeper.ask_keeper(close)
        return 0
    outputs.require_inputs(arguments, "inspect DUMP WHAT", "dump", "what")
    identity, question = _identity(arguments), Question(os.fsencode(arguments.what).decode(errors="replace"))
    answer = keeper.ask_keeper(keeper.Request(identity, question)) if identity else None
    if answer is None:
        started, questions = time.monotonic(), open_dump(arguments)
        is_worth_keeping = time.monotonic() - started >= WORTH_KEEPING and not arguments.close
        if identity and is_worth_keeping and keeper.stay_behind(identity, questions.answer):
            note = (
                f"The dump stays open for {keeper.IDLE_MINUTES} minutes. `dumpscope inspect --close` frees its memory."
            )
            print(note, file=sys.stderr)
        answer = questions.answer(question)
    elif arguments.close:
        keeper.ask_keeper(close)
    if arguments.json:
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    else:
        print_answer(answer, [arguments.dump, *_flags(arguments)], terminal())
    return 0


def _flags(arguments: argparse.Namespace) -> list[str]:
    values = {"--pid": arguments.pid, "--binaries": arguments.binaries, "--graph-limit": arguments.graph_limit}
    flags = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    return flags + ["--include-contents"] * arguments.include_contents


def _identity(arguments: argparse.Namespace) -> str | None:
    """None for standard input and for a folder, of which a change could not be told."""
    with suppress(OSError):
        if os.path.isfile(arguments.dump):
            file = os.stat(arguments.dump)
            binaries = arguments.binaries and os.path.abspath(arguments.binaries)
            return ascii(
                (VERSION, file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns, _flags(arguments), binaries)
            )
    return None
