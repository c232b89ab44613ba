#!/usr/bin/env python3
"""Crashes inside ctypes while other threads wait. faulthandler prints every thread's frames first.

With the argument "held" the crashing thread holds the GIL; with "released" nobody does. The second argument
is the number of threads that wait, besides the main one.
"""

import ctypes
import faulthandler
import json
import os
import sys
import threading
import time

library = (ctypes.PyDLL if sys.argv[1] == "held" else ctypes.CDLL)(None)
forever = threading.Lock()
forever.acquire()


def wait_at_depth(depth):
    if depth:
        return wait_at_depth(
            depth - 1,
        )
    return forever.acquire()


def größe():
    yield library.strlen(ctypes.c_void_p(8))


class Parser:
    def __init__(self):
        # Through C and back: `sorted` calls a lambda, which drives a generator.
        sorted([1], key=lambda _: next(größe()))


def crash():
    time.sleep(0.3)
    threads = {each.ident: each.native_id for each in threading.enumerate()}
    with open(os.environ["TRUTH"], "w") as file:
        json.dump({"native_ids": threads, "crashed": threading.get_native_id()}, file)
    Parser()


faulthandler.enable()
for depth in range(int(sys.argv[2])):
    threading.Thread(target=wait_at_depth, args=(depth,), daemon=True).start()
crasher = threading.Thread(target=crash)
crasher.start()
crasher.join()
