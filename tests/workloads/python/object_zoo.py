#!/usr/bin/env python3
"""COUNT objects of each common kind, as many dead ones, and one large buffer behind each kind of reference.

Two runs with different counts differ by exactly the objects made here.
"""

import array
import collections
import gc
import queue
import sys
import threading
import types

import numpy as np
import truth

COUNT = int(sys.argv[1])
PAYLOAD = 1 << 20


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("first", "second")


class SlottedChild(Slotted):
    __slots__ = ("third",)


class Registry:
    pass


MAKERS = {
    "str": lambda i: [f"text-{i}", f"é€-{i}", f"{i:>900}"],
    "bytes": lambda i: [b"%9d" % i, b"%900d" % i],
    "int": lambda i: [10**6 + i, (1 << 5000) + i],
    "float": lambda i: [i + 0.5],
    "tuple": lambda i: [tuple([None] * 3), tuple([None] * 100)],
    "list": lambda i: [[int] * 2, [None] * 100],
    "dict": lambda i: [{1: None}, dict.fromkeys(range(50))],
    "set": lambda i: [{1}, set(range(50))],
    "deque": lambda i: [collections.deque([None] * 200)],
    "bytearray": lambda i: [bytearray(100), bytearray(2000)],
    "array": lambda i: [array.array("d", [0.0] * 200)],
    "Slotted": lambda i: [Slotted()],
}
KEPT = {name: [each for i in range(COUNT) for each in make(i)] for name, make in MAKERS.items()}
for make in MAKERS.values():
    dead = [make(i) for i in range(300)]
del dead

FRAMES = [np.ones((4, 84, 84), np.uint8) for _ in range(20)]
VIEWS = [frame[1:] for frame in FRAMES] + [frame.reshape(-1) for frame in FRAMES]
LABELS = np.zeros(1000, "U7")


def payload(number):
    return bytearray(b"x") * (PAYLOAD + number * 16384)


def closure():
    captured = payload(4)
    return lambda: captured


def generator():
    pending = payload(9)
    yield
    return pending


def worker(ready):
    scratch = payload(12)
    ready.release()
    threading.Event().wait()
    return scratch


IN_GLOBAL = payload(0)
IN_INSTANCE = Plain(payload(1))
IN_SLOT = SlottedChild()
IN_SLOT.second = payload(2)
IN_DICT = {"secret_key": payload(3)}
IN_CLOSURE = closure()
IN_DEQUE = collections.deque([None] * 100 + [payload(5)])
IN_QUEUE = queue.SimpleQueue()
for item in [None] * 100 + [payload(13)]:
    IN_QUEUE.put(item)
del item
IN_SET = {Plain(payload(6))}
IN_TUPLE = (None, [payload(7)])
IN_OBJECT_ARRAY = np.empty(3, object)
IN_OBJECT_ARRAY[1] = payload(8)
IN_GENERATOR = generator()
next(IN_GENERATOR)
Registry.shared = payload(10)
IN_NAMESPACE = types.SimpleNamespace(inner=collections.OrderedDict(key=payload(11)))
ready = threading.Semaphore(0)
threading.Thread(target=worker, args=(ready,), daemon=True).start()
ready.acquire()


def type_names():
    seen, pending = set(), [object]
    while pending:
        fresh = set(type.__subclasses__(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return sorted({kind.__name__ for kind in seen} | {"object"})


sizeof = {name: sum(map(sys.getsizeof, kept)) for name, kept in KEPT.items()}
sizeof["list"] += sum(map(sys.getsizeof, KEPT.values()))
gc.collect()
gc.freeze()
truth.stop(
    "object_zoo",
    [],
    created={name: len(kept) for name, kept in KEPT.items()},
    sizeof=sizeof,
    payload=PAYLOAD,
    type_names=type_names(),
)
