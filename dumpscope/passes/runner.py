import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import pandas as pd

from dumpscope.model.claims import Claims, PassResult, RegionOwner
from dumpscope.model.common import Gap
from dumpscope.model.progress import Progress

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PassRunner:
    """Runs one process's passes, and collects what they claim and warn of."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.claims: list[Claims] = []
        self.owners: list[RegionOwner] = []
        self.warnings: list[str] = []
        self.gaps: list[Gap] = []

    def __call__(
        self, subject: str, read: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        self.progress(f"Reading the {subject}", None)
        try:
            result = read(*args, **kwargs)
        except MemoryError:
            self.warnings.append(f"There was not enough memory to read the {subject}, and that part is left out.")
            return None
        except Exception as error:  # damage that a pass did not foresee costs that pass, not the report
            if os.environ.get("DUMPSCOPE_DEBUG"):
                raise
            # Only the error's type: its message could quote the process's memory.
            self.warnings.append(
                f"The {subject} could not be read ({type(error).__name__}), and that part is left out. "
                "The dump may be damaged; if it is not, please report this."
            )
            return None
        if isinstance(result, PassResult):
            self.claims += result.claims
            self.owners += result.owners
            self.warnings += result.warnings
            self.gaps += result.gaps
        return result

    def with_owners(self, regions: pd.DataFrame) -> pd.DataFrame:
        table = regions.copy()
        for each in reversed(self.owners):  # the earlier pass wins
            table.loc[each.rows, ["kind", "owner"]] = [each.kind.value, each.owner]
        return table
