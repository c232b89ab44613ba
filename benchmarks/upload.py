"""The server's memory during a 2 GiB upload, beside a 64 MiB one."""

import tempfile
import threading
import time
from pathlib import Path

from benchmarks.harness import anonymous_bytes, show_ratio
from tests.support.server import FORM_END, FORM_TYPE, Server, form_start

BLOCK = bytes(range(256)) * 4096


def peak_during_upload(server: Server, mebibytes: int) -> int:
    parts = [form_start("large"), *[BLOCK] * mebibytes, FORM_END]
    headers = FORM_TYPE | {"Content-Length": str(sum(map(len, parts)))}
    responses = []
    sender = threading.Thread(target=lambda: responses.append(server.request("POST", "/api/dumps", parts, headers)))
    started, peak = time.perf_counter(), 0
    sender.start()
    while sender.is_alive():
        peak = max(peak, anonymous_bytes(server.process.pid))
        time.sleep(0.01)
    assert responses[0].status == 202
    print(f"{mebibytes:5} MiB in {time.perf_counter() - started:.1f} s: the server's peak is {peak / 2**20:.0f} MiB")
    return peak


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        small = peak_during_upload(server, 64)
        show_ratio("memory, for 32 times the upload", peak_during_upload(server, 2048) / small, "about 1")


if __name__ == "__main__":
    main()
