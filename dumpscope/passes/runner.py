import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

import pandas as pd

from dumpscope.process.claims import PassResult
from dumpscope.report.report import FailedPart
from dumpscope.support.errors import is_lack_of_memory
from dumpscope.support.log import log
from dumpscope.support.progress import Progress

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# From the start of these passes, the work left takes about this many times as long as all passes before them.
_WORK_LEFT = {"references": 4.5, "holders": 0.2}
_WORTH_TELLING = 10  # seconds


class PassRunner:
    """Runs one process's passes, so that one that fails costs only its own part."""

    def __init__(self, progress: Progress, pid: int | None = None) -> None:
        self.progress, self.pid = progress, pid
        self.seconds = 0.0
        self.warnings: list[str] = []
        self.failed: list[FailedPart] = []

    def __call__(
        self, subject: str, read: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        self.progress(f"Reading the {subject}{_time_left(_WORK_LEFT.get(subject, 0) * self.seconds)}", None)
        started, result = time.monotonic(), None
        try:
            result = read(*args, **kwargs)
        except Exception as error:
            self._record(subject, error)
        self.seconds += (spent := time.monotonic() - started)
        log.debug("%s: %s in %.2f s", subject, "nothing found" if result is None else "read", spent)
        return result

    def _record(self, subject: str, error: Exception) -> None:
        cause: Literal["memory", "system", "unforeseen"]
        if is_lack_of_memory(error):
            cause = "memory"
            warning = (
                f"There was not enough memory to read the {subject}, and that part is left out. "
                "The dump is not at fault: analyze it again with more memory, or a higher `ulimit -v`."
            )
        elif isinstance(error, OSError) and error.errno:  # the dump is mapped, so reading it makes no system call
            cause = "system"
            warning = (
                f"The {subject} could not be read for a problem on this machine ({os.strerror(error.errno)}), and "
                "that part is left out. The dump is not at fault: put that right, and analyze it again."
            )
        elif os.environ.get("DUMPSCOPE_DEBUG"):
            raise error
        else:  # only the error's type: its message could quote the process's memory
            cause = "unforeseen"
            warning = (
                f"The {subject} could not be read ({type(error).__name__}), and that part is left out. "
                "That is a fault of dumpscope, unless the dump is damaged. Please report it."
            )
        self.warnings.append(warning)
        self.failed.append(FailedPart(subject, cause, self.pid))


def _time_left(seconds: float) -> str:
    if seconds < _WORTH_TELLING:
        return ""
    return f", about {round(seconds, -1):.0f} s left" if seconds < 100 else f", about {seconds / 60:.0f} minutes left"


def with_owners(regions: pd.DataFrame, results: Sequence[PassResult[Any]]) -> pd.DataFrame:
    table = regions.copy()
    for each in reversed([owner for result in results for owner in result.owners]):  # the earlier pass wins
        table.loc[each.rows, ["kind", "owner"]] = [each.kind.value, each.owner]
    return table
