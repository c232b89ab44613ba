import argparse
from pathlib import Path

from dumpscope.model.text import GIB

SUMMARY = "Run the web app: drop a dump on a page, keep its report, compare two."
DEFAULT_PORT = 8765


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="any address but loopback requires a token, which is printed"
    )
    parser.add_argument(
        "--port", metavar="N", type=_port, default=DEFAULT_PORT, help="0 picks a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--data-dir", metavar="DIR", type=Path, help="where reports are kept (default: your data folder)"
    )
    parser.add_argument(
        "--max-upload", metavar="GIB", type=_positive, default=64, help="largest upload (default: %(default)s GiB)"
    )
    parser.add_argument(
        "--time-limit", metavar="SECONDS", type=_positive, default=1800, help="for one analysis (default: %(default)s)"
    )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("give a number from 0 to 65535")
    return int(text)


def _positive(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError("give a number above 0, up to a million")
    return float(text)


def run(arguments: argparse.Namespace) -> int:
    import platformdirs

    from dumpscope.web.server import serve

    folder = arguments.data_dir or platformdirs.user_data_path("dumpscope", appauthor=False)
    serve(arguments.host, arguments.port, folder, int(arguments.max_upload * GIB), arguments.time_limit)
    return 0
