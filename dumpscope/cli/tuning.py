"""Settings for a process that makes one analysis and ends. The library leaves its caller's process as it is."""

import atexit
import ctypes
import gc
import sys

from dumpscope.support.text import MIB

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
REUSED_UP_TO = 5 * MIB  # larger arrays are mostly columns, whose unused pages are free only if they are fresh
KEPT_FREE = 64 * MIB


def tune_for_one_analysis() -> None:
    # It makes few cycles, and collecting among the libraries' objects takes a fifth of its time.
    gc.disable()
    atexit.register(gc.freeze)
    # A thread between two compiled loops would wait the usual 5 ms for one that runs Python.
    sys.setswitchinterval(0.0002)
    # glibc would give each of numpy's temporaries back to the kernel, and then fault its pages in again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, REUSED_UP_TO)
        mallopt(M_TRIM_THRESHOLD, KEPT_FREE)


def set_libraries_aside() -> None:
    """So that `free_tables` looks only at what comes after this."""
    if not gc.isenabled():
        gc.freeze()


def free_tables() -> None:
    """The system takes a while to take back a large heap's tables. Another core can see to that before the end."""
    if not gc.isenabled():
        gc.collect()
