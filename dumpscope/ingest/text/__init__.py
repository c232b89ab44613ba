from dumpscope.ingest.files import InputFile
from dumpscope.model.dump import Dump

MAX_BYTES = 1 << 30


def recognizes(head: bytes) -> bool:
    return False


def read(file: InputFile) -> Dump:
    raise NotImplementedError
