"""Registers from a minidump's CONTEXT records."""

import struct
from typing import NamedTuple


class Processor(NamedTuple):
    arch: str | None
    word_size: int = 8
    offset: int = 0  # of the first register that we keep
    registers: str = ""
    pc: str = "pc"
    sp: str = "sp"

    def read_registers(self, context: bytes) -> dict[str, int]:
        names = self.registers.split()
        layout = f"<{len(names)}{'Q' if self.word_size == 8 else 'I'}"
        if len(context) < self.offset + struct.calcsize(layout):
            return {}
        values = struct.unpack_from(layout, context, self.offset)
        return {name: value for name, value in zip(names, values, strict=True) if name != "-"}


_ARM64 = Processor("arm64", 8, 8, " ".join(f"x{number}" for number in range(31)) + " sp pc")

# By ProcessorArchitecture. 0x8003 is Breakpad's older code for arm64.
PROCESSORS = {
    0: Processor("x86", 4, 156, "edi esi ebx edx ecx eax ebp eip - eflags esp", "eip", "esp"),
    1: Processor("mips", 4),
    3: Processor("ppc", 4),
    5: Processor("arm", 4, 4, " ".join(f"r{number}" for number in range(13)) + " sp lr pc cpsr"),
    9: Processor("x86_64", 8, 120, "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip", "rip", "rsp"),
    12: _ARM64,
    0x8002: Processor("ppc64"),
    0x8003: _ARM64,
    0x8004: Processor("mips64"),
    0x8006: Processor("riscv64"),
}
