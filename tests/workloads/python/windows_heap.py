"""On Windows: pins some arenas, keeps a cache, and writes a full minidump of itself to the given path.

pymalloc's own figures go to standard error, and the rest of the truth to standard output.
"""

import ctypes
import json
import msvcrt
import os
import sys
import threading

FULL_MEMORY, MEMORY_INFO, THIS_PROCESS = 0x2, 0x800, -1
SESSIONS, PAYLOAD = 2000, 5000


class Session:
    def __init__(self):
        self.payload = bytearray(PAYLOAD)
        self.history = [None] * 100


def wait_for_ever():
    forever.acquire()


def dump(path):
    write_dump = ctypes.PyDLL("dbghelp").MiniDumpWriteDump  # PyDLL keeps the GIL
    write_dump.argtypes = [ctypes.c_void_p] * 7
    truth = {"python": sys.version.split()[0], "sessions": SESSIONS, "payload": PAYLOAD}
    print(json.dumps({**truth, "main": threading.get_native_id(), "waiter": waiter.native_id}), flush=True)
    with open(path, "wb") as file:
        sys._debugmallocstats()
        handle = msvcrt.get_osfhandle(file.fileno())
        return write_dump(THIS_PROCESS, os.getpid(), handle, FULL_MEMORY | MEMORY_INFO, None, None, None)


forever = threading.Lock()
forever.acquire()
waiter = threading.Thread(target=wait_for_ever, daemon=True)
waiter.start()
SESSION_CACHE = {f"request-{number}": Session() for number in range(SESSIONS)}
SURVIVORS = [f"item-{number}" for number in range(1_000_000)][::2000]
os._exit(0 if dump(sys.argv[1]) else 1)
