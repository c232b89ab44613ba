"""After an install, compiles the graph's loops on another core while the command compiles the earlier ones.

numba compiles a loop for the types of its arguments, which only a run can tell. So a child analyzes a bundled sample,
with those loops compiled, and they are in the cache by the time the command comes to them.
"""

import atexit
import subprocess
import sys

from dumpscope.support.resources import PACKAGE_PARENT


def start_compiling() -> None:
    from dumpscope.support.parallel import usable_cores

    if usable_cores() > 1:
        nowhere = subprocess.DEVNULL
        command = [sys.executable, "-m", __name__]
        child = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd=PACKAGE_PARENT)
        atexit.register(child.kill)


def _compile_the_graph_s_loops() -> None:
    from dumpscope.ingest import read_input
    from dumpscope.opened import OpenProcess
    from dumpscope.options import Options
    from dumpscope.process.dump import Dump
    from dumpscope.support import compiled
    from dumpscope.support.progress import silent
    from dumpscope.support.samples import SAMPLES

    dump = read_input(SAMPLES["leak-before"].path, "sample", silent)
    assert isinstance(dump, Dump)
    for earlier, part in (("retention", "holders"), ("python", "retention")):  # the command comes from the other end
        opened = OpenProcess(dump.processes[0], Options())
        compiled.COMPILE_ABOVE_STEPS = sys.maxsize
        getattr(opened, earlier)
        compiled.COMPILE_ABOVE_STEPS = 0
        getattr(opened, part)


if __name__ == "__main__":
    _compile_the_graph_s_loops()
