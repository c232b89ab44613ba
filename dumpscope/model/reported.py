"""What only other tools' text tells us."""

from msgspec import Struct


class GhcHeap(Struct):
    pass


class Event(Struct):
    """A kill or a failed allocation that a log records."""

    kind: str
