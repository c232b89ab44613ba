from dumpscope.model.dump import Dump
from dumpscope.model.group import Group
from dumpscope.model.report import ProcessReport


def summarize_group(dump: Dump, reports: list[ProcessReport]) -> Group | None:
    return None
