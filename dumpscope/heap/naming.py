"""Roots, steps and types as data. Their text is made from this, and is never read back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from dumpscope.heap.edges import Strength
from dumpscope.report.holders import RootKind
from dumpscope.support.ranges import Array

_VARIABLES = (RootKind.MODULE, RootKind.LOCAL, RootKind.STATIC, RootKind.VARIABLE, RootKind.GLOBAL)


@dataclass(frozen=True, eq=False)
class Root:
    kind: RootKind
    strength: Strength
    targets: Array
    naming: str | Callable[[], str]  # its name, or a function that gives it: few of thousands are ever shown
    place: str | None = None  # the function of a local, or the module of a native global
    library: str | None = None  # the module or package that it is in
    is_own: bool = False  # the program's author wrote it, and not a library's
    delay: int = 0  # steps added to the paths that start here, so that other roots' names are preferred
    inner: Array | None = None  # which of the targets it points into the middle of
    words: Array | None = None  # the addresses of its pointers, where they lie in memory
    address: int | None = None  # of a native global that has a symbol

    @cached_property
    def name(self) -> str:
        """Never the program's data."""
        return self.naming if isinstance(self.naming, str) else self.naming()

    @property
    def is_variable(self) -> bool:
        """Any other root, such as a thread or a handle, says nothing of what it holds."""
        return self.kind in _VARIABLES

    @property
    def is_its_target(self) -> bool:
        """A runtime's variable is a name for one object. Any other root is a node of its own, above its targets."""
        return self.is_variable and self.kind != RootKind.GLOBAL and len(self.targets) == 1

    def __str__(self) -> str:
        return f"{self.kind} {self.name}{f' of {self.place}' if self.place else ''}" if self.is_variable else self.name


class StepKind(Enum):
    ATTRIBUTE = auto()
    OFFSET = auto()  # a native field that is known only by its class and its offset
    LOCAL = auto()  # of a frame that is kept as an object
    DEFAULT = auto()  # a parameter's default value
    FREE_VARIABLE = auto()  # of a closure
    THROUGH = auto()  # one that the program does not spell, as from a cell to its contents


class Step(NamedTuple):
    """A reference that has a name. An item of a container has none: its key would be the program's data."""

    kind: StepKind
    name: str = ""
    place: str | None = None  # the function of a local

    def __str__(self) -> str:
        return {
            StepKind.LOCAL: f"local {self.name} of {self.place}",
            StepKind.DEFAULT: f"default argument {self.name}",
            StepKind.FREE_VARIABLE: f"free variable {self.name}",
        }.get(self.kind, self.name)


class TypeKind(IntEnum):
    SIZE = 0  # a native block of which only the size is known
    CLASS = 1  # a library's, or one whose author is not known
    OWN_CLASS = 2  # the program's
    CONTAINER = 3  # one of the runtime's that can grow: a list, a dict
    PLAIN = 4  # any other of the runtime's own: a string, a tuple
    NAMESPACE = 5  # its attributes are variables: a module, a class, a function
    SHAPE = 6  # a native block that is known to be part of some container
    PART = 7  # an object that is the inside of a container: its table, or an entry

    @property
    def is_vague(self) -> bool:
        """Such a type makes a poor name for a holder."""
        return self in (TypeKind.SIZE, TypeKind.SHAPE)
