"""Reports as their JSON, which is what users program against."""

import json

import dumpscope


def analyze(path, **options):
    """The report, once it has passed the checks that hold for every report."""
    report = json.loads(dumpscope.analyze(path, **options).to_json())
    for process in report["processes"]:
        if ledger := process["ledger"]:
            assert ledger["bytes"] == process["totals"][ledger["basis"]]
            assert_sums(ledger)
    return report


def only_process(path, **options):
    (process,) = analyze(path, **options)["processes"]
    return process


def assert_sums(node):
    assert node["bytes"] >= 0
    if node["children"]:
        assert sum(child["bytes"] for child in node["children"]) == node["bytes"], node["id"]
        assert len({child["id"] for child in node["children"]}) == len(node["children"])
    for child in node["children"]:
        assert_sums(child)


def ledger_node(ledger, *ids):
    """The node at a path of ids, or None."""
    for wanted in ids:
        ledger = ledger and next((child for child in ledger["children"] if child["id"] == wanted), None)
    return ledger


def finding(report, finding_id):
    return next((each for each in report["findings"] if each["id"] == finding_id), None)


def warning_ids(report):
    """The ids of the findings that are more than information."""
    return [each["id"] for each in report["findings"] if each["severity"] != "info"]
