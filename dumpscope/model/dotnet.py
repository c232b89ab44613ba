from msgspec import Struct

from dumpscope.model.common import TypeTally


class DotnetHeap(Struct):
    types: list[TypeTally] | None = None
