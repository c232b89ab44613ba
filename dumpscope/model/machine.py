from msgspec import Struct


class Machine(Struct):
    memory: int | None = None
    used: int | None = None
    limit: int | None = None
    limit_kind: str | None = None
    limit_used: int | None = None  # what counts against `limit`
