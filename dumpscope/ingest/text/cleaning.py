"""Undoes what logs, terminals, mail and bug trackers do to a tool's output."""

import html
import json
import re
from functools import cached_property

_ANSI = re.compile(r"(?:\x1b|\\u001b|\\x1b|\ufffd|\^\[)\[[0-9;?]{0,20}[A-Za-z]|\x1b\(B")
_ENTITY = re.compile(r"&(?:gt|lt|nbsp|quot|amp|#\d{1,5});")
_MARKUP = re.compile(r"```(?:[a-z+-]{1,12}$)?|~~~|</?(?:pre|code|details|summary|p)>|<br ?/?>", re.MULTILINE)
_INVISIBLE = re.compile(r"[\ufeff\u200b\u200e\u200f]|\*\*")
_BOXES = re.compile("[\u2500-\u257f\u2002-\u200a\u3000]")
_SPLIT_ADDRESS = re.compile(r"(?<=[0-9a-fA-F])`(?=[0-9a-fA-F]{8})")  # WinDbg's 7ff9`71121000
_DIGIT_GROUP = re.compile(r"(?<=\d)[\u00a0\u202f\ufffd'\u2019](?=\d{3}(?!\d))")
_NO_BREAK_AS_SPACE = re.compile(r"\u00a0(?!\d{3})|(?<!\d)\u00a0")
_TASK_LABEL = re.compile(r"^ {0,4}\d{1,5}: ", re.MULTILINE)  # srun --label; pmap starts one line so
_WIDE_SPACE = re.compile(r"[ \t]{2,}|\t")
_ELISION = re.compile(r"^[\[(<]?(?:\.{3}|…|snip)|^\.$", re.MULTILINE)
_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload")

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M)?"
_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_PREFIXES = (
    r">",
    r"(?:#|//|\+|E)(?=[ \t])",  # comments, diffs, pytest
    rf"[A-Z][a-z]{{2}} [ \d]?\d {_TIME}(?: \S{{1,64}} [\w./-]{{1,64}}(?:\[\d{{1,9}}\])?:)?",  # syslog
    rf"[IWEF]\d{{4}} {_TIME} +\d{{1,20}} \S{{1,80}}\]",  # glog
    rf"(?:\d{{1,4}}[-/.]\d\d(?:[-/.]\d{{2,4}})?[T ])?{_TIME}:?(?: std(?:out|err) [FP]| -(?= ))?",
    r"(?:\S{1,64} )?kernel:",
    r"\[(?! ?(?:heap|stack|anon|vdso|vvar|vsyscall|rollup|shmid|WinError|pid |\.\.\.)| {0,9}\d{1,9}\])"
    r"[^\[\]\n]{1,80}\](?:<std\w{3}>)?:?",
    r"\([^()\n]{0,60}pid=[^()\n]{1,60}\)",  # Ray, vLLM
    r"[A-Za-z][\w.-]{0,60}[ \t]{1,30}\|(?= |$)",  # docker compose
    r"[\w./-]{1,64}\[[\w.]{1,20}\]:",
    rf"{_LEVEL}(?::[\w.]{{1,60}}:|:| -(?= )|\b)",
)
_PREFIX = re.compile(rf"^(?:[ \t]{{0,8}}(?:{'|'.join(_PREFIXES)})){{1,8}}+", re.MULTILINE)


class Paste:
    """One text, in the forms that readers match against."""

    def __init__(self, raw: str) -> None:
        self.cells = _without_prefixes(_plain_characters(raw))  # with its tabs, for CSV
        lines = (line.strip(" \t`") for line in _WIDE_SPACE.sub("  ", self.cells).split("\n"))
        # No run of white space is longer than two, so a pattern's `\s+` costs a bounded time.
        self.text = "\n".join(filter(None, lines)) + "\n"

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def squeezed(self) -> str:
        """With no white space at all, so that a sentence matches wherever it was wrapped."""
        return "".join(self.text.split())

    @cached_property
    def has_elisions(self) -> bool:
        return bool(_ELISION.search(self.text))


def _plain_characters(text: str) -> str:
    text = "\n".join(map(_logged_message, text.splitlines()))
    text = _MARKUP.sub("\n", _ANSI.sub("", text.replace("\r\n", "\n")))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if _NO_BREAK_AS_SPACE.search(text):
        text = text.replace("\u00a0", " ")
    text = _BOXES.sub(" ", _DIGIT_GROUP.sub("", _INVISIBLE.sub("", text)))
    text = text.replace("\u00a0", " ").replace("\u202f", " ").replace("“", '"').replace("”", '"')
    return _SPLIT_ADDRESS.sub("", text)


def _logged_message(line: str) -> str:
    """The text inside a line of a JSON log."""
    if not line.startswith('{"'):
        return line
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return line
    return next((record[key] for key in _MESSAGE_KEYS if isinstance(record.get(key), str)), line)


def _without_prefixes(text: str) -> str:
    text = _PREFIX.sub("", text)
    if 2 * len(_TASK_LABEL.findall(text)) > max(text.count("\n"), 2):
        text = _PREFIX.sub("", _TASK_LABEL.sub("", text))
    return text
