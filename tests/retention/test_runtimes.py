"""Holders among a runtime's objects."""

import json

import pytest

import dumpscope
from tests.cpython.interpreters import every_version, interpreter
from tests.support.reports import analyze, finding, only_process, warning_ids
from tests.support.tools import need_module


def by_name(process):
    return {holder["name"]: holder for holder in process["holders"]}


def count_of(holder, type_name):
    return next(each["count"] for each in holder["types"] if each["name"] == type_name)


def diff_of_rounds(workloads, script, mib):
    cores = [workloads.python(script, mib, "--rounds", rounds).kernel for rounds in (1, 2)]
    return json.loads(dumpscope.diff(*map(dumpscope.analyze, cores)).to_json())


@pytest.fixture(scope="module")
def shapes(workloads):
    return workloads.python("shapes_of_holders.py").kernel


def test_the_cache_is_the_first_holder(workloads):
    run = workloads.python("cache_leak.py", 20, "--rounds", 1)
    first = only_process(run.kernel)["holders"][0]
    assert (first["name"], first["path"]) == (run.truth["holder"], ["module __main__", "SESSION_CACHE"])
    assert run.truth["array_bytes"] <= first["retained_bytes"] <= 1.1 * run.truth["array_bytes"]
    assert count_of(first, "Event") == run.truth["created"]["Event"]
    (cache,) = first["tree"]
    assert (cache["name"], cache["retained_bytes"]) == ("dict", first["retained_bytes"])
    assert (cache["children"][0]["name"], cache["children"][0]["count"]) == ("Session", run.truth["created"]["Session"])


def test_a_diff_blames_the_cache_and_not_the_settings(workloads):
    diff = diff_of_rounds(workloads, "cache_leak.py", 20)
    assert "SESSION_CACHE" in finding(diff, "growing-holder")["title"]
    assert "SETTINGS" not in json.dumps(diff["findings"])


def test_a_full_cache_that_turns_over_is_not_blamed(workloads):
    assert warning_ids(diff_of_rounds(workloads, "healthy.py", 48)) == []


def test_an_object_that_only_passes_memory_on_gives_way_to_its_attributes(shapes):
    holders = by_name(only_process(shapes))
    assert list(holders)[:2] == ["__main__.SERVICE.inbox", "__main__.SERVICE.outbox"]
    assert count_of(holders["__main__.SERVICE.inbox"], "bytes") == 2000


def test_a_linked_list_is_one_holder_and_one_level(shapes):
    (links,) = by_name(only_process(shapes))["__main__.CHAIN"]["tree"]
    assert (links["name"], links["count"]) == ("Link", 10_000)


def test_objects_in_two_containers_are_one_holder_with_a_path(shapes):
    holder = next(each for name, each in by_name(only_process(shapes)).items() if name.startswith("Record shared by"))
    assert count_of(holder, "Record") == 1000
    assert holder["path"][1] in ("BY_AGE", "BY_IDENTITY")


def test_bytecode_that_looks_like_a_pointer_keeps_nothing(workloads):
    run = workloads.python("bytecode_lookalike.py")
    first = only_process(run.kernel)["holders"][0]
    assert first["name"] == "__main__.HANDLE"
    assert first["retained_bytes"] == pytest.approx(run.truth["buffer_bytes"], rel=0.001)


@every_version
def test_attributes_of_subclasses_of_int_tuple_and_bytes_are_followed(workloads, version):
    run = workloads.python("builtin_subclasses.py", interpreter=interpreter(version))
    holders = by_name(only_process(run.kernel))
    for name in run.truth["names"]:
        holder = holders[f"__main__.{name}"]
        assert holder["retained_bytes"] == pytest.approx(run.truth["bytes"], rel=0.02)
        assert holder["tree"][0]["children"][0]["children"][0]["via"] == "payload"


def test_keys_and_strings_appear_only_when_asked_for(shapes):
    plain = json.dumps(analyze(shapes))
    assert "private-key" not in plain
    assert "private text" not in plain
    holders = by_name(only_process(shapes, include_contents=True))
    assert holders["__main__.SERVICE.outbox"]["samples"][0].startswith("private-key-")
    assert holders["__main__.COPIES"]["duplicates"][0]["count"] == 10_000


@pytest.mark.slow
def test_tensors_are_charged_for_their_native_storage(workloads):
    need_module("torch")
    first = only_process(workloads.python("shapes_of_holders.py", "--torch").kernel)["holders"][0]
    assert first["name"] == "__main__.LOSSES"
    assert first["retained_bytes"] == pytest.approx(1000 * 25_000 * 4, rel=0.02)


def test_the_interpreter_s_tables_are_not_charged_to_an_object_that_happens_to_point_at_them(workloads):
    process = only_process(workloads.python("many_globals.py").kernel)
    large = [holder for holder in process["holders"] if holder["retained_bytes"] > 1 << 20]
    assert {holder["root"] for holder in large if holder["root"]} == {"module", "interpreter"}
    assert {holder["name"] for holder in large if holder["root"] == "module"} == {"__main__"}


@every_version
def test_each_way_to_keep_memory_is_named_as_its_author_would(workloads, version):
    run = workloads.python("ways_to_hold.py", interpreter=interpreter(version))
    holders = [
        (each["variable"] or each["name"], each["retained_bytes"]) for each in only_process(run.kernel)["holders"]
    ]
    found = {name: sum(size for variable, size in holders if name in variable) for name in run.truth["names"]}
    assert found == pytest.approx(dict.fromkeys(found, run.truth["bytes"]), rel=0.15)
    assert not [variable for variable, _ in holders if "__" in variable]
