"""The queue of analyses. Each runs in a child process, so that whatever happens to it costs that job alone."""

import os
import queue
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from dumpscope.web.store import Entry, Store
from dumpscope.web.worker import Message

WORKERS = 2
MAX_WAITING = 32
PACKAGE_PARENT = Path(__file__).resolve().parents[2]


class Jobs:
    def __init__(self, store: Store, time_limit: float) -> None:
        self.store = store
        self.time_limit = time_limit
        self.progress: dict[str, Message] = {}
        self._waiting: queue.Queue[str] = queue.Queue()
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._changing = threading.Lock()  # so that a job is never deleted and started, or finished, at once
        for _ in range(WORKERS):
            threading.Thread(target=self._work, daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._waiting.qsize() >= MAX_WAITING

    def submit(self, entry_id: str) -> None:
        self._waiting.put(entry_id)

    def delete(self, entry_id: str) -> None:
        with self._changing:
            if child := self._children.get(entry_id):
                child.kill()
                child.wait()
            self.store.delete(entry_id)

    def stop(self) -> None:
        """For good: nothing starts or finishes after this."""
        self._changing.acquire()
        for child in list(self._children.values()):
            child.kill()
            child.wait()

    def _work(self) -> None:
        while True:
            entry_id = self._waiting.get()
            try:
                self._run(entry_id)
            except (OSError, sqlite3.Error) as error:
                with suppress(OSError, sqlite3.Error):  # a full disk: the next start marks the job as interrupted
                    self.store.fail(entry_id, f"The server could not run the analysis: {error}.")
            finally:
                self._children.pop(entry_id, None)
                self.progress.pop(entry_id, None)

    def _run(self, entry_id: str) -> None:
        with self._changing:
            entry = self.store.entry(entry_id)
            if entry is None:
                return
            self.store.start(entry_id)
            child = self._children[entry_id] = self._spawn(entry)
        last = self._follow(entry_id, child)
        with self._changing:
            if last.summary and self.store.entry(entry_id):
                self.store.finish(entry_id, last.summary)
            elif last.error:
                self.store.fail(entry_id, last.error)

    def _spawn(self, entry: Entry) -> subprocess.Popen[bytes]:
        files = (self.store.dumps / entry.id, self.store.incoming / entry.id)
        settings = {"OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1", "TMPDIR": str(self.store.incoming.resolve())}
        return subprocess.Popen(
            [sys.executable, "-m", "dumpscope.web.worker", *(str(file.resolve()) for file in files), entry.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=PACKAGE_PARENT,  # -m imports from here, and not from wherever the user started the server
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the server, which then ends its children
        )

    def _follow(self, entry_id: str, child: subprocess.Popen[bytes]) -> Message:
        """The child's last word: a summary or an error."""
        last, started = Message(), time.monotonic()
        deadline = threading.Timer(self.time_limit, child.kill)
        deadline.daemon = True
        deadline.start()
        with child:
            for line in child.stdout or ():
                with suppress(msgspec.DecodeError):  # a line cut off by the child's death
                    last = self.progress[entry_id] = msgspec.json.decode(line, type=Message)
            child.wait()
        deadline.cancel()
        if last.summary or last.error:
            return last
        if time.monotonic() - started >= self.time_limit:
            cause = (
                f"took more than {self.time_limit:g} s and was stopped. Start the server with a larger --time-limit."
            )
        elif child.returncode < 0:
            cause = f"was killed by signal {-child.returncode}, perhaps for lack of memory. Try dumpscope analyze."
        else:
            cause = "failed on an error of its own, which is on the server's terminal. Please report it."
        return Message(error=f"The analysis {cause}")
