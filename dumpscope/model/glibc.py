from msgspec import Struct


class GlibcHeap(Struct):
    pass
