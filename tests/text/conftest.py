import pytest

from tests.support.reports import analyze


@pytest.fixture
def paste(tmp_path):
    """The report of a text."""

    def report(text):
        (tmp_path / "paste").write_bytes(text if isinstance(text, bytes) else text.encode())
        return analyze(tmp_path / "paste")

    return report
