"""Child processes that analyze, so that whatever a dump does to one costs that dump alone."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE_PARENT = Path(__file__).resolve().parents[1]


def start_child(module: str, *arguments: str | bytes, **environment: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=PACKAGE_PARENT,  # -m imports from here, and not from a folder of dumps
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"} | environment,
        start_new_session=True,  # Ctrl-C is for the parent, which then ends its children
    )


@contextmanager
def killed_after(seconds: float, child: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    """Gives an event that is set if the time ran out."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        child.kill()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def cause_of_death(child: subprocess.Popen[bytes], expired: threading.Event, time_limit: float) -> str:
    if expired.is_set():
        return f"The analysis took more than {time_limit:g} s and was stopped. Give a larger --time-limit."
    if (status := child.wait()) < 0:
        return f"The analysis was killed by signal {-status}, perhaps for lack of memory. Try dumpscope analyze on it."
    return "The analysis failed on an error of its own, which is on the terminal. Please report it."
