"""The queue of analyses. Each runs in a child process, so that whatever happens to it costs that job alone."""

import queue
import sqlite3
import subprocess
import threading
from contextlib import suppress

import msgspec

from dumpscope.children import cause_of_death, killed_after, start_child
from dumpscope.web.store import Entry, Store
from dumpscope.web.worker import Message

WORKERS = 2
MAX_WAITING = 32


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
        dump, incoming = (self.store.dumps / entry.id).resolve(), self.store.incoming.resolve()
        name = entry.name.encode()  # the child reads UTF-8, and the server's locale may not hold the name
        return start_child("dumpscope.web.worker", str(dump), str(incoming / entry.id), name, TMPDIR=str(incoming))

    def _follow(self, entry_id: str, child: subprocess.Popen[bytes]) -> Message:
        """The child's last word: a summary or an error."""
        last = Message()
        with killed_after(self.time_limit, child) as expired, child:
            for line in child.stdout or ():
                with suppress(msgspec.DecodeError):  # a line cut off by the child's death
                    last = self.progress[entry_id] = msgspec.json.decode(line, type=Message)
            child.wait()
        return last if last.summary or last.error else Message(error=cause_of_death(child, expired, self.time_limit))
