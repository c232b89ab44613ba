import base64
import csv
import gzip
import io
import json
import lzma
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

import dumpscope
from docs.write_schemas import SCHEMAS
from dumpscope.cli import main
from dumpscope.report.serialize import json_schema
from tests.support.reports import published_schema
from tests.support.tools import ROOT, need_linux, run_cli, sample

CRASH, HEALTHY = sample("crash.core"), sample("python.smaps")


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs the command in this process and in an empty folder: (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capfd.readouterr())


def assert_refused(result, cause):
    status, output, errors = result
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_summary_fits_one_screen(command):
    status, output, _ = command("analyze", CRASH)
    assert status == 0
    assert "SIGSEGV" in output
    assert len(output.splitlines()) <= 30


def test_bare_flags(command, tmp_path):
    _, output, _ = command("analyze", CRASH, "--html", "--json")
    published_schema("report").validate(json.loads(output))
    assert os.listdir(tmp_path) == ["crash.core.xz.html"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_published_schema_is_current(name):
    assert published_schema(name).schema == json_schema(SCHEMAS[name]), "run python -m docs.write_schemas"


@pytest.mark.parametrize("kind", ["json", "html"])
def test_saved_report_opens_again(command, kind):
    command("analyze", CRASH, f"--{kind}", "saved")
    assert command("analyze", "saved", "--json")[1] == command("analyze", CRASH, "--json")[1]


def test_report_from_a_newer_version_is_refused(command, tmp_path):
    (tmp_path / "new").write_text('{"schema": 2, "source": 5}')
    assert_refused(command("analyze", "new"), "newer dumpscope")


def test_csv_has_every_region(command, tmp_path):
    command("analyze", HEALTHY, "--csv", "regions.csv")
    regions = dumpscope.analyze(HEALTHY).processes[0].regions
    assert isinstance(regions, pd.DataFrame)
    assert pd.read_csv(tmp_path / "regions.csv")["resident"].tolist() == regions["resident"].tolist()


def test_fail_on(command):
    assert command("analyze", CRASH, "--fail-on", "critical")[0] == 1
    assert command("analyze", HEALTHY, "--fail-on", "warning")[0] == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x7fELF\2\1\1" + bytes(9) + b"\3\0" + bytes(200), "not a core dump"),
        (b"\x7fELF\2\1\1" + bytes(9) + b"\4\0", "cut short"),
        (b"PAGEDU64" + bytes(100), "kernel dump"),
        (b"MDMP" + bytes(100), "no readable stream"),
        (b"\x1f\x8b" + bytes(100), "compressed data is damaged"),
        (b'{"schema": 1, "source"', "damaged"),
        (bytes(range(256)), "not recognized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file(command, tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    assert_refused(command("analyze", "file", "--html"), cause)
    assert os.listdir(tmp_path) == ["file"]
    with pytest.raises(dumpscope.DumpscopeError, match=cause):
        dumpscope.analyze(tmp_path / "file")


def test_unusable_paths(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert_refused(command("analyze", tmp_path), "folder")
    assert_refused(command("analyze", "absent"), "no such file")
    assert_refused(command("analyze", CRASH, "--html", "absent/report.html"), "cannot write")
    assert_refused(command("analyze", CRASH, "--html", tmp_path), "is a folder")
    assert_refused(command("analyze", CRASH, "--html", "same", "--json", "same"), "same place")
    assert_refused(command("analyze", CRASH, "--binaries", "absent"), "no such folder")


def test_output_never_destroys_a_file(command, tmp_path):
    core = lzma.decompress(CRASH.read_bytes())
    for name in ("core.1", "core.2"):
        (tmp_path / name).write_bytes(core)
    (tmp_path / "link").symlink_to("core.1")
    assert_refused(command("analyze", "--html", "core.1", "core.2"), "would overwrite")
    assert_refused(command("analyze", "--html", "core.1"), "--html took 'core.1'")
    assert_refused(command("analyze", "core.1", "--json", "link"), "is an input")
    assert (tmp_path / "core.1").read_bytes() == core
    assert [command("analyze", "core.1", "--json", "ours")[0] for _ in range(2)] == [0, 0]
    assert_refused(command("analyze", "ours", "--json", "ours"), "is an input")


def test_full_disk_leaves_nothing_behind(tmp_path):
    need_linux()
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = run_cli("analyze", HEALTHY, "--html", cwd=tmp_path, preexec_fn=limit_file_size)
    assert_refused((result.returncode, result.stdout, result.stderr), "cannot write")
    assert not os.listdir(tmp_path)


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dumpscope", "--help"], cwd=ROOT, capture_output=True, text=True
    )
    assert "analyze" in imports.stdout
    assert not re.search(r"\b(pandas|numpy|plotly|flask|numba|llvmlite)\b", imports.stderr)


@pytest.mark.parametrize("view", ["kernel", "gcore"])
def test_secrets_appear_in_no_output(command, workloads, tmp_path, view):
    program = workloads.build("awkward.c")
    dump = getattr(
        workloads.capture("env", "SECRET=hunter2-env", program, "secrets", "hunter2-arg", cores="both"), view
    )
    assert dump.read_bytes().count(b"hunter2-arg hunter2-env") > 1000
    outputs = [command("analyze", dump, *flags)[1] for flags in ([], ["--json"], ["--csv", "-"], ["--html", "-"])]
    payload = re.search(r'id="dumpscope-report"[^>]*>([^<]*)', outputs[-1])[1]
    assert not any("hunter2" in text for text in (*outputs, gzip.decompress(base64.b64decode(payload)).decode()))


def test_awkward_names_stay_text(command, workloads, tmp_path):
    run = workloads.capture(workloads.build("awkward.c"), "names")
    summary = command("analyze", run.kernel)[1]
    assert "[bold]" in summary
    assert "\x1b" not in summary
    (tmp_path / "maps").write_text("00400000-00500000 r--p 00000000 08:01 12 =1+1\n")
    (row,) = csv.DictReader(io.StringIO(command("analyze", "maps", "--csv", "-")[1]))
    assert row["path"] == "'=1+1"


def test_demo_reports_on_every_sample(command, tmp_path):
    status, output, _ = command("demo")
    pages = os.listdir(tmp_path / "dumpscope-demo")
    assert status == 0
    assert len(pages) == len(list((ROOT / "samples").glob("*.[!m]*"))) + 1
    assert all(page in output for page in pages)
