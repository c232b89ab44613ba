"""A Report's threads and crash."""

from msgspec import Struct

from dumpscope.model.common import Address


class Frame(Struct):
    address: Address
    module: str | None = None
    offset: Address | None = None  # from the module's base
    function: str | None = None
    trust: str | None = None


class PythonFrame(Struct):
    function: str | None = None
    file: str | None = None
    line: int | None = None


class ThreadReport(Struct):
    id: int
    name: str | None = None
    frames: list[Frame] = []
    python_frames: list[PythonFrame] | None = None
    holds_gil: bool | None = None


class Crash(Struct):
    reason: str
    address: Address | None = None  # the data address of a bad access, else the instruction's, where the dump has it
    thread: int | None = None
    code: Address | None = None  # the signal's number or the exception's code
    detail: str | None = None  # the signal's si_code, such as SEGV_MAPERR
    access: str | None = None  # read, write or execute
    sent_from_outside: bool | None = None  # by another process or the terminal: no fault of the program
