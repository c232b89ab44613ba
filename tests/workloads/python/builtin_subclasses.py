"""Instances whose items come before their `__dict__`, until Python 3.12, each with an attribute that holds memory."""

from truth import stop

COUNT, SIZE = 200, 50_000


class Id(int):
    pass


class Row(tuple):
    pass


class Digest(bytes):
    pass


def with_payload(instance):
    instance.payload = bytes(SIZE)
    return instance


IDS = [with_payload(Id((-2) ** number)) for number in range(COUNT)]
ROWS = [with_payload(Row(range(number % 5))) for number in range(COUNT)]
DIGESTS = [with_payload(Digest(number % 20)) for number in range(COUNT)]
stop("builtin_subclasses", [], names=["IDS", "ROWS", "DIGESTS"], bytes=COUNT * SIZE)
