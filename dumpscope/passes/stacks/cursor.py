"""DWARF's encodings of numbers and pointers. The processors that we unwind are little-endian."""

PC_RELATIVE = 0x10
_FIXED_SIZES = {2: 2, 3: 4, 4: 8}


class UnwindError(Exception):
    """A table is damaged, or needs a register or memory that the dump lacks."""


class Cursor:
    def __init__(self, data: bytes, word: int, address: int = 0) -> None:
        self.data, self.word, self.address, self.position = data, word, address, 0

    def __bool__(self) -> bool:
        return self.position < len(self.data)

    def take(self, count: int) -> bytes:
        if not 0 <= self.position <= len(self.data) - count:
            raise UnwindError
        self.position += count
        return self.data[self.position - count : self.position]

    def rest(self) -> bytes:
        return self.data[self.position :]

    def integer(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise UnwindError

    def block(self) -> bytes:
        return self.take(self.leb())

    def pointer(self, encoding: int) -> int:
        """In one of the DW_EH_PE encodings."""
        origin = self.address + self.position if encoding & 0x70 == PC_RELATIVE else 0
        form, signed = encoding & 7, bool(encoding & 8)
        value = self.leb(signed) if form == 1 else self.integer(_FIXED_SIZES.get(form, self.word), signed)
        return (origin + value) % (1 << 8 * self.word)
