from msgspec import Struct


class Holder(Struct):
    name: str
    retained_bytes: int
    path: list[str] = []
