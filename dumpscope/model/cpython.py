from msgspec import Struct

from dumpscope.model.common import TypeTally


class CPythonHeap(Struct):
    types: list[TypeTally] | None = None
