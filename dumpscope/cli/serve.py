import argparse
from pathlib import Path

from dumpscope.cli.values import DEFAULT_TIME_LIMIT, port, positive_number
from dumpscope.support.errors import DumpscopeError
from dumpscope.support.text import GIB

SUMMARY = "Run the web app: drop a dump on a page, keep its report, compare two."
DEFAULT_PORT = 8765


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="any address but loopback requires a token, which is printed"
    )
    parser.add_argument(
        "--port", metavar="N", type=port, default=DEFAULT_PORT, help="0 picks a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--data-dir", metavar="DIR", type=Path, help="where reports are kept (default: your data folder)"
    )
    parser.add_argument("--binaries", metavar="DIR", type=Path, help="programs and libraries, for the uploads' names")
    parser.add_argument(
        "--max-upload",
        metavar="GIB",
        type=positive_number,
        default=64,
        help="largest upload (default: %(default)s GiB)",
    )
    parser.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=positive_number,
        default=DEFAULT_TIME_LIMIT,
        help="for one analysis (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    import platformdirs

    from dumpscope.options import make_options
    from dumpscope.web.server import serve

    try:
        folder = arguments.data_dir or platformdirs.user_data_path("dumpscope", appauthor=False)
    except RuntimeError:
        raise DumpscopeError("this user has no home folder to keep reports in. Name one with --data-dir.") from None
    binaries = make_options(arguments.binaries, False).binaries.folder
    serve(arguments.host, arguments.port, folder, int(arguments.max_upload * GIB), arguments.time_limit, binaries)
    return 0
