import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dumpscope
from dumpscope.ingest.plain_pickle import load_plain
from tests.support.reports import ledger_node, warning_ids
from tests.support.tools import need_module
from tests.text.paths import at, ids
from tests.text.snapshots import IDLE, LIVE, MIB, fragmented, pickled, segment, snapshot

GPU = "processes.0.heaps.torch.0"


def failure(request, free):
    return [{"action": "oom", "size": request * MIB, "device_free": free * MIB, "stream": 0}]


def test_holes_and_stacks(paste):
    report = paste(pickled([*fragmented(), segment(99, [(10, LIVE)], device=1)]))
    first, second = at(report, "processes.0.heaps.torch")
    figures = ("reserved", "allocated", "stranded_bytes", "pending_bytes", "largest_idle_bytes")
    assert [first[key] / MIB for key in figures] == [2328, 420, 1880, 8, 60]
    assert (first["capacity"], second["device"], second["reserved"]) == (None, 1, 10 * MIB)
    assert first["sites"][0] == {"name": "load (train.py:40)", "count": 1, "bytes": 300 * MIB}
    path = ("gpu-0", "allocated", "forward (linear.py)", "step (train.py)")
    assert ledger_node(at(report, "processes.0.ledger"), *path)["bytes"] == 120 * MIB
    assert sum(first["segments"][0]["used_cells"]) / 240 == pytest.approx(6, abs=0.1)
    assert warning_ids(report) == ["cuda-allocator-fragmentation"]


@pytest.mark.slow
def test_figures_agree_with_memory_viz(paste, monkeypatch):
    need_module("torch")
    from torch.cuda import _memory_viz

    monkeypatch.setattr(_memory_viz, "Bytes", int)  # exact figures
    data = snapshot(fragmented())
    theirs = {name: int(value) for name, value in re.findall(r"total_(\w+): (\d+)", _memory_viz.segsum(data))}
    ours = at(paste(pickle.dumps(data)), GPU)
    assert (ours["reserved"], ours["allocated"] - ours["rounding_bytes"]) == (theirs["reserved"], theirs["allocated"])
    by_state = _memory_viz.memory(data, format_flamegraph=str)
    idle = sum(int(line.split()[-1]) for line in by_state.splitlines() if ";inactive;" in line)
    assert ours["reserved"] - ours["allocated"] - ours["pending_bytes"] == idle


@pytest.mark.parametrize(
    ("segments", "trace", "expected"),
    [
        (fragmented(), failure(200, 10), ["cuda-allocator-fragmentation"]),
        ([segment(0, [(4000, LIVE), (20, IDLE)])], failure(200, 10), ["cuda-out-of-capacity"]),
        ([segment(0, [(4000, IDLE)])], failure(200, 10), ["cuda-cause-unknown"]),
        ([segment(0, [(900, LIVE), (20, IDLE)]), segment(1, [(4000, IDLE)])], [], []),
        ([], [], []),
    ],
)
def test_causes(paste, segments, trace, expected):
    assert ids(paste(pickled(segments, trace))) == expected


def test_older_layouts(paste):
    history = [{"real_size": 1000, "frames": [{"filename": "a.py", "line": 3, "name": "f"}]}]
    blocks = [{"size": 1024, "state": LIVE, "history": history}, {"size": 512, "state": "active_awaiting_free"}]
    gpu = at(paste(pickle.dumps([{"device": 0, "total_size": 1536, "blocks": blocks}], 2)), GPU)
    assert (gpu["rounding_bytes"], gpu["pending_bytes"], gpu["sites"][0]["name"]) == (24, 512, "f (a.py:3)")


def test_two_snapshots_compare(tmp_path):
    for name, segments in {"a": fragmented(), "b": [*fragmented(), segment(50, [(64, LIVE)], function="log")]}.items():
        (tmp_path / name).write_bytes(pickled(segments))
    diff = dumpscope.diff(tmp_path / "a", tmp_path / "b")
    assert (diff.ledger.basis, diff.ledger.delta) == ("gpu_reserved", 64 * MIB)
    assert "log (train.py)" in diff.to_html()


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_global_is_refused_and_nothing_runs(paste, tmp_path, protocol):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(dumpscope.DumpscopeError, match="names Python objects"):
        paste(pickle.dumps({"segments": [Touch()]}, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("data", [pickle.dumps({"a": 1}), pickle.dumps([1]), pickled(fragmented())[:-40]])
def test_other_pickles_get_a_clear_error(paste, data):
    with pytest.raises(dumpscope.DumpscopeError, match="it is a pickle"):
        paste(data)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
PLAIN = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=9,
)


@given(PLAIN, st.integers(2, 5))
def test_plain_data_loads_as_pickle_would(value, protocol):
    shared = [value, value, [[number] for number in range(300)] * 2]
    assert load_plain(pickle.dumps(shared, protocol)) == shared


@settings(max_examples=300)
@given(st.integers(2, 900), st.integers(0, 255))
def test_a_damaged_snapshot_gives_a_report_or_a_clear_error(tmp_path_factory, position, byte):
    data = bytearray(pickled(fragmented(1), failure(200, 10)))
    data[position % len(data)] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.pickle"
    path.write_bytes(data)
    try:
        assert dumpscope.analyze(path).to_json()
    except dumpscope.DumpscopeError as error:
        assert "pickle" in str(error) or "not recognized" in str(error)
