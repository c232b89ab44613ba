from msgspec import Struct


class TorchDevice(Struct):
    device: int | None = None
