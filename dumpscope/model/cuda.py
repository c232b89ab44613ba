from msgspec import Struct


class Cuda(Struct):
    pass
