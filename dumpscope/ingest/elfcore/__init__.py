"""ELF cores, as the kernel, gdb's gcore and .NET's createdump write them."""

import numpy as np

from dumpscope.binary import elf
from dumpscope.ingest.capture import measure_capture, truncation_warning
from dumpscope.ingest.elfcore.machines import machine_of
from dumpscope.ingest.elfcore.mappings import core_regions, name_module_regions, settle_sharing
from dumpscope.ingest.elfcore.notes import CoreNotes, read_notes
from dumpscope.ingest.files import InputFile
from dumpscope.ingest.linux_modules import modules_from_link_map, modules_from_regions
from dumpscope.process.dump import Dump, Process
from dumpscope.process.memory import AddressSpace
from dumpscope.report.regions import check_region_count
from dumpscope.support.errors import DumpscopeError
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import COMM_LENGTH, GIB, clean_name, counted, file_name

FORMAT = "elf-core"
PN_XNUM, PT_NULL = 0xFFFF, 0
MAX_NOTE_BYTES = 1 * GIB
NOTE_OVERHEAD = 19  # at most: its header, and the padding of its name and data
PAGE_SIZES = (4096, 8192, 16384, 32768, 65536, 262144)
CREATEDUMP_OWN_PAGE = b"DIAGINFOHEADER"


def recognizes(head: bytes) -> bool:
    return head.startswith(elf.MAGIC) and (len(head) < 18 or head[16:18] in (b"\4\0", b"\0\4"))  # ET_CORE


def read(file: InputFile) -> Dump:
    header = elf.parse_header(file.head)
    if header is None:
        raise DumpscopeError("its ELF header is damaged or cut short. Copy the file again.")
    warnings: list[str] = []
    segments = _segments(file, header, warnings)
    machine = machine_of(header)
    if (segments["type"] == PT_NULL).any() or not (segments["type"] == elf.PT_NOTE).any():
        warnings.append(
            "The file's table of contents is damaged, so threads or whole heaps may be missing. Copy it again."
        )
    notes = read_notes(_notes(file, header, segments, warnings), header, machine)
    loads = _loads(file, segments, notes)
    memory = AddressSpace(
        file.data,
        loads["vaddr"],
        np.minimum(loads["filesz"], loads["memsz"]),
        loads["offset"],
        word_size=header.word_size,
        byte_order=header.byte_order,
        file_extents=file.extents,
    )
    page_size = notes.auxv.get(elf.AT_PAGESZ, 0)
    process = Process(
        pid=notes.pid,
        parent_pid=notes.parent_pid,
        cpu_seconds=notes.cpu_seconds,
        is_forked=notes.is_forked,
        os=notes.os,
        arch=machine.arch,
        page_size=page_size if page_size in PAGE_SIZES else PAGE_SIZES[0],
        regions=core_regions(loads, notes, warnings),
        memory=memory,
        threads=notes.threads,
        crash=notes.crash,
        auxv=notes.auxv,
        touched_pages=_touched_pages(file, memory, notes),
    )
    promised = sum(np.minimum(loads["filesz"], loads["memsz"]).tolist())
    if any(offset + size > len(file.data) for offset, size in loads[["offset", "filesz"]].tolist() if size):
        warnings.append(truncation_warning(promised - memory.captured.total, promised))
        process.truncated = True
    elif notes.writer == "kernel" and not header.fields.e_shnum and (extra := _bytes_past(segments, file)):
        warnings.append(f"The file has {counted(extra, 'byte')} more than the kernel wrote: something was added to it.")
    process.lists_every_region = notes.writer == "kernel" and len(process.regions) == len(loads) > 0
    _add_modules(process, notes)
    process.name = _name(process, notes)
    measure_capture(process)
    return Dump(FORMAT, [process], writer=notes.writer, warnings=warnings)


def _bytes_past(segments: Array, file: InputFile) -> int:
    end = max(offset + size for offset, size in segments[["offset", "filesz"]].tolist())
    return max(len(file.data) - end, 0)


def _segments(file: InputFile, header: elf.ElfHeader, warnings: list[str]) -> Array:
    row_size, table_offset = header.segment_dtype.itemsize, header.fields.e_phoff
    count = _extended_count(file, header) if header.fields.e_phnum == PN_XNUM else header.fields.e_phnum
    check_region_count(count)
    segments = header.segments(file.read(table_offset, count * row_size))
    if not len(segments) or header.fields.e_phentsize != row_size:
        raise DumpscopeError(
            "it is a core with no readable list of segments: it is damaged or cut short. Copy it again."
        )
    if len(segments) < count:
        warnings.append(f"The file is truncated in its headers: {count - len(segments):,} of {count:,} are missing.")
    return segments


def _extended_count(file: InputFile, header: elf.ElfHeader) -> int:
    """With PN_XNUM, the count is `sh_info` of section 0."""
    field = file.read(header.fields.e_shoff + (44 if header.word_size == 8 else 28), 4)
    if header.fields.e_shoff and len(field) == 4:
        return int.from_bytes(field, "little" if header.byte_order == "<" else "big")
    # The kernel writes that section last, so truncation loses it. But its notes directly follow the headers.
    row_size = header.segment_dtype.itemsize
    first = header.segments(file.read(header.fields.e_phoff, row_size))
    return max((int(first["offset"][0]) - header.fields.e_phoff) // row_size, PN_XNUM) if len(first) else PN_XNUM


def _notes(file: InputFile, header: elf.ElfHeader, segments: Array, warnings: list[str]) -> list[elf.Note]:
    notes: list[elf.Note] = []
    for offset, size in segments[segments["type"] == elf.PT_NOTE][["offset", "filesz"]][:4].tolist():
        data = file.read(offset, min(size, MAX_NOTE_BYTES))
        found = list(elf.parse_notes(data, header.byte_order))
        if len(data) < size:
            warnings.append("The file is truncated in its notes, so threads, the signal or file names may be missing.")
        elif size - sum(len(note.data) + len(note.owner) + NOTE_OVERHEAD for note in found) > NOTE_OVERHEAD:
            warnings.append(
                "The file's notes are damaged, so threads, the signal, file names or whole heaps may be missing. "
                "If they were sound when it was written, copy it again."
            )
        notes += found
    if any(note.owner == b"VMCOREINFO" for note in notes):
        raise DumpscopeError("it is a Linux kernel dump: open it with crash or drgn. For one process: gcore PID")
    return notes


def _loads(file: InputFile, segments: Array, notes: CoreNotes) -> Array:
    loads = segments[segments["type"] == elf.PT_LOAD]
    if notes.writer == "createdump":  # it adds a page that the process never mapped
        marks = (file.read(offset, len(CREATEDUMP_OWN_PAGE)) for offset in loads["offset"].tolist())
        loads = loads[np.array([mark != CREATEDUMP_OWN_PAGE for mark in marks], bool)]
    return loads


def _touched_pages(file: InputFile, memory: AddressSpace, notes: CoreNotes) -> Ranges | None:
    """The kernel's holes are pages never used. A copy's holes are any zeros, so it stores no page of zeros."""
    if notes.writer != "kernel" or file.is_copy or memory.stored.total == memory.captured.total:
        return None
    return memory.stored if memory.stores_a_zero_page else None


def _add_modules(process: Process, notes: CoreNotes) -> None:
    if notes.files:
        process.modules = modules_from_regions(process.regions, process.memory, process.page_size)
    else:
        process.modules = modules_from_link_map(process.memory, process.auxv, process.page_size)
        name_module_regions(process.regions, process.modules)
    settle_sharing(process.regions, process.modules)


def _name(process: Process, notes: CoreNotes) -> str | None:
    program = process.module_at(process.auxv.get(elf.AT_PHDR, -1))
    name = notes.name
    if notes.writer == "gcore":  # gdb takes the name from the arguments, which a program can overwrite with anything
        started_as = process.memory.c_string(process.auxv.get(elf.AT_EXECFN, 0), 4096)
        name = file_name(clean_name(started_as)) if started_as else program.name if program else name
    if program and (name is None or (len(name) == COMM_LENGTH and program.name.startswith(name))):
        return program.name
    return name
