import re
import subprocess
from collections import Counter

import pytest

from tests.support.tools import TOOLS, need_path


class Nvidia:
    """NVIDIA's wheels, which .ci/setup/cuda.sh unpacks, and their own listing tool."""

    def file(self, wheel, pattern):
        return next(need_path(TOOLS / "cuda" / wheel).rglob(pattern))

    def cuobjdump(self, *arguments, **options):
        tool = self.file("cuobjdump-12" if str(arguments[-1]).endswith(".so.11") else "cuobjdump", "bin/cuobjdump")
        return subprocess.check_output([tool, *arguments], text=True, **options)

    def listing(self, binary):
        """How many entries there are for each architecture."""
        rows = re.findall(r"sm_(\w+)\.(cubin|ptx)$", self.cuobjdump("-lelf", "-lptx", binary), re.MULTILINE)
        return Counter(f"{'sm' if kind == 'cubin' else 'compute'}_{number}" for number, kind in rows)


@pytest.fixture(scope="session")
def nvidia():
    return Nvidia()
