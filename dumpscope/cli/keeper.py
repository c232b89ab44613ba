"""Keeps the dump that `inspect` last opened, so that the next question does not repeat a long analysis.

Nothing is written to disk. One process stays behind, with one dump, and answers on a socket in a folder that only the
user can enter. It ends when it has been idle, when another dump is asked about, or on `dumpscope inspect --close`.
"""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from dumpscope.report.answers import Answer, Question
from dumpscope.support.errors import DumpscopeError
from dumpscope.support.resources import cache_folder

IDLE_MINUTES = 10
_REQUEST_SECONDS = 5


class Request(msgspec.Struct):
    dump: str  # differs whenever an answer could: by the file, its size and time, the flags and our version
    question: Question


class Reply(msgspec.Struct):
    answer: Answer | None = None
    error: str | None = None


def _path() -> Path:
    return cache_folder("inspect") / "socket"


def ask_keeper(request: Request) -> Answer | None:
    """None if no process keeps that dump. One that keeps another ends."""
    if sys.platform == "win32":
        return None
    with suppress(OSError, msgspec.DecodeError), socket.socket(socket.AF_UNIX) as link:
        link.connect(os.fspath(_path()))
        link.sendall(msgspec.json.encode(request) + b"\n")
        reply = msgspec.json.decode(link.makefile("rb").read(), type=Reply)
        if reply.error:
            raise DumpscopeError(reply.error)
        return reply.answer
    return None


def stay_behind(dump: str, answer: Callable[[Question], Answer]) -> bool:
    """Forks, and returns in the parent alone: whether the child is there."""
    if sys.platform == "win32":
        return False
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        path = _path()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.chmod(0o700)
        path.unlink(missing_ok=True)
        listener.bind(os.fspath(path))
        listener.listen()
        if os.fork():
            return True
        try:
            _detach()
            _serve(listener, dump, answer)
        finally:
            os._exit(0)
    return False


def _detach() -> None:
    """A shell, or a pipe's reader, must not wait for this process."""
    os.setsid()
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)


def _serve(listener: socket.socket, dump: str, answer: Callable[[Question], Answer]) -> None:
    listener.settimeout(60 * IDLE_MINUTES)
    while True:
        with listener.accept()[0] as link, suppress(OSError, msgspec.DecodeError):
            link.settimeout(_REQUEST_SECONDS)
            request = msgspec.json.decode(link.makefile("rb").readline(), type=Request)
            if request.dump != dump:
                return
            try:
                reply = Reply(answer(request.question))
            except DumpscopeError as error:
                reply = Reply(error=str(error))
            link.sendall(msgspec.json.encode(reply))
