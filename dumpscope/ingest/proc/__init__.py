"""Linux's /proc/PID files: one of them, several joined, or a copied folder."""

import re

from dumpscope.ingest.files import InputFile, decode
from dumpscope.ingest.proc.parse import MAPPING, parse_mappings, parse_status
from dumpscope.ingest.proc.process import proc_process
from dumpscope.model.dump import Dump, Process
from dumpscope.model.text import GIB

FORMAT = "proc"
MAX_BYTES = 1 * GIB
_STATUS = re.compile(r"^[ \t]{0,16}(?:Vm(?:RSS|Size|HWM|Peak):[ \t]*\d|Tgid:)", re.MULTILINE)


def recognizes(head: bytes) -> bool:
    text = "\n" + decode(head)
    return bool(MAPPING.search(text) or _STATUS.search(text))


def read(file: InputFile) -> Dump:
    warnings: list[str] = []
    text = decode(file.data[:])
    start = _STATUS.search(text)
    status = parse_status(text[max(start.start() - 4096, 0) : start.start() + 4096]) if start else None
    return Dump(FORMAT, [proc_process(parse_mappings(text), status, warnings)], warnings=warnings)


def process_from_files(texts: dict[str, str], warnings: list[str]) -> Process | None:
    """From the texts of one process's files, by file name."""
    mappings = parse_mappings(texts.get("smaps") or texts.get("maps", ""))
    mappings.rollups = parse_mappings(texts.get("smaps_rollup", "")).rollups
    status = parse_status(texts["status"]) if _STATUS.search(texts.get("status", "")) else None
    if not (len(mappings.regions) or mappings.rollups or status):
        return None
    return proc_process(mappings, status, warnings)
