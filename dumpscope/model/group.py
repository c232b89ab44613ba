from msgspec import Struct

from dumpscope.model.ledger import Ledger


class Group(Struct):
    resident: int | None = None
    pss: int | None = None
    unique: int | None = None
    per_extra_process: int | None = None
    ledger: Ledger | None = None
