from collections.abc import Iterator

from dumpscope.model.report import Finding, ProcessReport


def crash_findings(process: ProcessReport) -> Iterator[Finding]:
    crash = process.crash
    if crash is None:
        return
    if crash.sent_from_outside:
        yield Finding(
            "crash",
            "info",
            process.pid,
            None,
            title=f"The process was ended from outside, with {crash.reason}",
            evidence=["Another process or the terminal sent the signal, so it is no fault of the program."],
            remedy="If nobody meant to take this dump, look for a watchdog or a timeout that sends the signal.",
        )
        return
    evidence = [f"Thread {crash.thread} received it."] if crash.thread is not None else []
    if crash.address:
        evidence.append(f"The address was {crash.address}.")
    yield Finding(
        "crash",
        "critical",
        process.pid,
        None,
        title=f"The process crashed with {crash.reason}",
        evidence=evidence,
        remedy="Start from the crashing thread's innermost frame.",
    )
