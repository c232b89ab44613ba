"""Each holder of the largest moment, followed through the other snapshots."""

from collections import Counter

from msgspec.structs import replace

from dumpscope.compare.holders import earlier_sizes
from dumpscope.report.holders import Holder, RootKind
from dumpscope.report.report import Report
from dumpscope.report.timeline import HolderTrend, Moment, Snapshot
from dumpscope.support.text import MIB
from dumpscope.timeline.trends import FALL_SHARE, Course, holder_trend

MAX_HOLDERS, MIN_BYTES = 8, MIB
MIN_WHOLE = 0.85
MIN_NAMELESS_SHARE = 0.2  # what has no one owner is grouped differently in each snapshot


def holder_trends(reports: list[tuple[Snapshot, Report]], largest: Report, course: Course) -> list[HolderTrend]:
    """A leak that is small beside an earlier spike is in the last snapshot only, so its holders are followed too."""
    walked = [(snapshot, report) for snapshot, report in reports if any(each.holders for each in report.processes)]
    # One that lacks much of the total of its time has lost processes while it was taken.
    walked = [pair for pair in walked if pair[1] is largest or pair[0].bytes >= MIN_WHOLE * course.at(pair[0].seconds)]
    if not walked:
        return []
    at_peak = _sizes(largest)
    candidates = {each.name: each for report in (walked[-1][1], largest) for each in _summed(report)}
    whole = largest.ledger.bytes if largest.ledger else 0
    named = [each for each in candidates.values() if each.root or each.retained_bytes >= MIN_NAMELESS_SHARE * whole]
    followed = sorted(named, key=lambda each: -max(each.retained_bytes, at_peak[each.name]))
    sizes = [(snapshot.seconds, earlier_sizes(_summed(report), followed)) for snapshot, report in walked]
    trends = (
        holder_trend(each.name, [Moment(seconds, by_name[each.name]) for seconds, by_name in sizes], course)
        for each in followed[:MAX_HOLDERS]
        if each.retained_bytes >= MIN_BYTES
    )
    return [replace(each, bytes=at_peak[each.name]) for each in trends]


def is_being_torn_down(report: Report, before: Report) -> bool:
    """An exiting program clears its variables first, so that what they kept looks lost, and only then shrinks."""

    now, earlier = _in_variables(report), _in_variables(before)
    # One worker may be further on with its exit than the others.
    of_workers = [(now[pid], amount) for pid, amount in earlier.items() if pid in now and amount >= MIN_BYTES]
    return any(left < (1 - FALL_SHARE) * had for left, had in [(sum(now.values()), sum(earlier.values())), *of_workers])


def _in_variables(report: Report) -> dict[int | None, int]:
    """By process."""
    return {
        process.pid: sum(
            each.bytes_within(None)
            for each in process.holders or ()
            if each.variable or each.root == RootKind.TEMPORARY
        )
        for process in report.processes
    }


def _sizes(report: Report) -> Counter[str]:
    if report.group:
        return Counter({each.name: each.retained_bytes for each in report.group.holders or ()})
    sums: Counter[str] = Counter()
    for holder in (each for process in report.processes for each in process.holders or ()):
        sums[holder.label] += holder.bytes_within(None)
    return sums


def _summed(report: Report) -> list[Holder]:
    """One for each variable. Copies grow as workers read, which is no growth of the variable."""
    sizes = _sizes(report)
    sizes.subtract({each.name: each.copied_bytes for each in (report.group and report.group.holders) or ()})
    return [
        replace(report.holders_labelled(label)[1][0], name=label, retained_bytes=amount, footprint_bytes=None)
        for label, amount in sizes.items()
    ]
