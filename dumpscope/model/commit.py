from msgspec import Struct


class Commit(Struct):
    """Windows commit charge, by module and section."""
