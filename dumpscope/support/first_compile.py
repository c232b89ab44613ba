"""Tells when a loop is missing from the cache, as all are after an install."""

from collections.abc import Callable
from functools import cache

from dumpscope.support.log import log

COMPILING = "Compiling the loops for large dumps. That takes up to 20 s, and they are kept for later runs."
on_first_compile: list[Callable[[], None]] = []


@cache
def announce() -> None:
    log.info(COMPILING)
    for call in on_first_compile:
        call()
