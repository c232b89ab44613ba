def at(report, dotted_path):
    """The value at a path such as processes.0.pid, or None where a parent is null."""
    for key in dotted_path.split("."):
        if report is not None:
            report = report[int(key)] if isinstance(report, list) else report[key]
    return report


def ids(report):
    return [finding["id"] for finding in report["findings"]]
