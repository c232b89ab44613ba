"""Compiled loops, and their cache from one process to the next."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from dumpscope.support import counting
from dumpscope.support.compiled import ALWAYS, hot_loop, tight_loop
from tests.support.tools import ROOT, SAMPLES

LOOP = """
from typing import NamedTuple
import numpy as np
from dumpscope.support.compiled import hot_loop
class {name}(NamedTuple):
    values: np.ndarray
@hot_loop
def total(columns):
    result = 0
    for value in columns.values:
        result += value
    return result
print(total.run(1 << 62, {name}(np.arange(5))))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "dumpscope" / "loops"


def run_loop(folder, setup="pass"):
    """Its result, and whether it had to be compiled."""
    code = f"import resource, sys; sys.path.append(sys.argv[1]); {setup}; import loop"
    code += "; print('numba' in sys.modules)"
    return subprocess.check_output([sys.executable, "-B", "-c", code, folder], cwd=ROOT, text=True).split()


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-9], lambda old: old[:200] + b"?!" + old[202:]])
def test_damaged_cache_is_passed_over_and_then_mended(tmp_path, cache, damage):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    assert run_loop(tmp_path) == ["10", "True"]
    (path,) = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run_loop(tmp_path) for _ in range(2)] == [["10", "True"], ["10", "False"]]


def test_a_loop_of_middling_length_is_taken_from_the_cache_and_never_compiled(tmp_path, cache):
    pytest.importorskip("numba")
    large = LOOP.format(name="Columns").replace("1 << 62", "int(os.environ['STEPS'])")
    (tmp_path / "loop.py").write_text(f"import os\n{large}print(bool(total._loaded))")
    cache.mkdir(parents=True)
    outputs = [run_loop(tmp_path, f"import os; os.environ['STEPS'] = '{steps}'") for steps in (50_000, 10**6) * 2]
    ran_machine_code, compiled = ([output[column] == "True" for output in outputs] for column in (1, 2))
    assert (ran_machine_code, compiled) == ([False, True, True, True], [False, True, False, False])


def test_a_user_with_no_home_does_without_a_cache(tmp_path, monkeypatch):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    homeless = "import pwd; pwd.getpwuid = {}.__getitem__"
    assert [run_loop(tmp_path, homeless) for _ in range(2)] == [["10", "True"]] * 2


def test_code_in_another_user_s_file_is_not_run(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    run_loop(tmp_path)
    assert run_loop(tmp_path, f"import os; os.geteuid = lambda: {os.geteuid() + 1}") == ["10", "True"]


def test_loop_is_interpreted_where_numba_does_not_load(tmp_path, cache):
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    assert run_loop(tmp_path, "sys.modules['numba'] = None")[0] == "10"
    assert not cache.exists()


def test_cache_that_cannot_be_written_is_done_without(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    assert run_loop(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))") == ["10", "True"]


def test_loop_is_interpreted_where_numba_would_not_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    assert run_loop(tmp_path, "resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))") == ["10", "False"]


def test_a_cache_left_by_an_earlier_release_does_no_harm(tmp_path):
    pytest.importorskip("numba")
    for name in ("Columns", "Renamed"):
        (tmp_path / "loop.py").write_text(LOOP.format(name=name))
        assert run_loop(tmp_path)[0] == "10"


HELPER = """
from typing import NamedTuple
from dumpscope.support.compiled import hot_loop
class Pair(NamedTuple):
    first: int; second: int
BY_NAME = 100
BY_MODULE = 1000
@hot_loop
def scaled(value):
    return 10 * value
"""
CALLER = """
import helper
from helper import BY_NAME, Pair, hot_loop, scaled
@hot_loop
def total(pair):
    return scaled(pair.first) + BY_NAME + helper.BY_MODULE
print(total.run(1 << 62, Pair(first=1, second=2)))
"""


def test_cache_follows_what_a_loop_takes_from_another_file(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(CALLER)
    for old, new, expected in [
        ("", "", "1110"),
        ("10 *", "30 *", "1130"),
        ("first: int; second", "second: int; first", "1110"),
    ]:
        (tmp_path / "helper.py").write_text(HELPER.replace(old, new))
        assert run_loop(tmp_path) == [expected, "True"]
    assert run_loop(tmp_path) == ["1110", "False"]


def test_cache_follows_constants_from_another_file(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(CALLER.replace("scaled(pair.first)", "pair.first"))
    for old, new, expected in [("", "", "1101"), ("= 100\n", "= 200\n", "1201"), ("= 1000", "= 2000", "2101")]:
        (tmp_path / "helper.py").write_text(HELPER.replace(old, new))
        assert run_loop(tmp_path)[0] == expected


def test_a_loop_runs_from_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("loop.py", LOOP.format(name="Columns"))
    assert run_loop(tmp_path / "app.zip")[0] == "10"


def test_numba_s_own_switch_turns_compiling_off(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    assert run_loop(tmp_path) == ["10", "False"]


def test_only_a_run_that_compiles_says_so(tmp_path, capfd):
    pytest.importorskip("numba")
    (tmp_path / "loop.py").write_text(LOOP.format(name="Columns"))
    for is_first in (True, False):
        run_loop(tmp_path, "from dumpscope.cli.log import show_log; show_log(False)")
        assert capfd.readouterr().err.count("Compiling") == is_first


@hot_loop
def _scale(pair, factor, out) -> None:
    values, offset = pair
    for place in range(len(values)):
        out[place] = values[place] * factor + offset


@hot_loop
def _ends(values) -> tuple[int, int, int]:
    return values[0], values[len(values) - 1], len(values)


@hot_loop
def _divides(one, other) -> bool:
    return other % one == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32, np.int64])
def test_arrays_of_each_type_and_layout_reach_a_compiled_loop(dtype):
    pytest.importorskip("numba")
    whole = np.arange(100).astype(dtype)
    unaligned = np.frombuffer(b"x" + whole.tobytes(), dtype, offset=1)
    for values in (whole, whole[::-3], unaligned, whole[:0]):
        out = np.zeros(len(values), np.int64)
        assert _scale.run(ALWAYS, (values, np.int32(-7)), 1 << 40, out) is None
        assert out.tolist() == [(value << 40) - 7 for value in values.tolist()]


def test_a_compiled_loop_returns_what_its_annotation_says():
    pytest.importorskip("numba")
    assert _ends.run(ALWAYS, np.array([-5, 0, 9], np.int32)) == (-5, 9, 3)
    assert _divides.run(ALWAYS, 3, 9) is True
    assert _divides.run(ALWAYS, 3, 10) is False


def test_a_compiled_division_by_zero_is_an_error():
    pytest.importorskip("numba")
    with pytest.raises(ArithmeticError):
        _divides.run(ALWAYS, 0, 9)


def test_an_upgrade_under_a_running_program_leaves_no_stale_code_in_the_cache(tmp_path):
    pytest.importorskip("numba")
    old = LOOP.format(name="Columns")
    new = old.replace("result = 0", "result = 1000")
    (tmp_path / "loop.py").write_text(f"open(__file__, 'w').write({new!r})\n{old}")
    assert [run_loop(tmp_path)[0] for _ in range(2)] == ["10", "1010"]


@pytest.mark.parametrize("first", ["", "dumpscope.support.compiled.compiles(1 << 62); "])
def test_a_python_heap_s_report_is_whole_where_llvm_loads_and_numba_does_not(first):
    """As when numpy is too new for it. The second case has already chosen to compile when it finds that out."""
    code = "import sys; sys.modules['numba'] = None; import dumpscope, dumpscope.support.compiled; "
    code += f"{first}print(dumpscope.analyze(sys.argv[1]).to_json())"
    sample = SAMPLES / "leak-after.core.xz"
    report = json.loads(subprocess.check_output([sys.executable, "-c", code, sample], cwd=ROOT))
    assert report["processes"][0]["holders"][0]["variable"] == "SESSION_CACHE"


def test_words_at_any_offset_can_be_read_by_an_interpreted_loop():
    at_every_byte, out = np.ndarray(2, "<i8", bytes(range(9)), strides=(1,)), np.zeros(2, np.int64)
    _scale.run(0, (at_every_byte, 0), 1, out)
    assert out.tolist() == [0x0706050403020100, 0x0807060504030201]


@tight_loop
def _permute(values, places, out) -> None:
    for row in range(len(places)):
        out[places[row]] = _at(values, places[len(places) - 1 - row])


@hot_loop
def _at(values, place) -> int:
    return values[place]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_a_tight_loop_takes_indexes_of_each_type_and_arrays_of_each_layout(dtype):
    pytest.importorskip("numba")
    places = np.random.default_rng(0).permutation(200).astype(dtype)
    for values in (
        np.arange(200),
        np.arange(600)[::-3],
        np.frombuffer(b"x" + np.arange(200).tobytes(), "i8", offset=1),
    ):
        out = np.zeros(200, np.int64)
        _permute.run(ALWAYS, values, places, out)
        assert out[places].tolist() == values[places[::-1]].tolist()


def test_checked_bounds_catch_a_negative_index_in_a_tight_loop(monkeypatch):
    """The fuzzer relies on that."""
    pytest.importorskip("numba")
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    code = "from tests.basics.test_compiled import ALWAYS, _permute, np\n"
    code += "_permute.run(ALWAYS, *np.array([[1], [-1], [0]]))"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert "check of its bounds" in result.stderr


def test_loops_whose_helpers_share_a_name_each_call_their_own(tmp_path):
    """They are all loaded into one engine."""
    pytest.importorskip("numba")
    source = "from dumpscope.support.compiled import hot_loop\nimport numpy as np\nTABLE = np.arange(9) * {}\n"
    source += "@hot_loop\ndef at(place):\n    return TABLE[place]\n@hot_loop\ndef loop(place):\n    return at(place)\n"
    for factor in (2, 3):
        (tmp_path / f"times_{factor}.py").write_text(source.format(factor))
    (tmp_path / "loop.py").write_text(
        "import times_2 as a, times_3 as b\nprint(*(m.loop.run(1 << 62, 4) for m in (a, b)))"
    )
    assert [run_loop(tmp_path) for _ in range(2)] == [["8", "12", "True"], ["8", "12", "False"]]


@pytest.mark.parametrize("is_compiling", [False, True])
def test_values_out_of_range_count_as_the_nearest(monkeypatch, is_compiling):
    monkeypatch.setattr(counting, "is_compiling", lambda: is_compiling)
    assert counting.count_values(np.array([2, -5, 0, 2, 3, 1 << 40]), 3).tolist() == [2, 0, 2, 2]
