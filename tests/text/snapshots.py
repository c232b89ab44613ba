"""Snapshots laid out after torch/csrc/cuda/memory_snapshot.cpp. No GPU wrote them."""

import pickle

MIB = 1 << 20
LIVE, IDLE, PENDING = "active_allocated", "inactive", "active_pending_free"


def frames(function):
    return [
        {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "malloc"},
        {"filename": "/venv/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward"},
        {"filename": "/venv/site-packages/torch/nn/modules/module.py", "line": 1747, "name": "_call_impl"},
        {"filename": "/app/train.py", "line": 40, "name": function},
    ]


def segment(number, blocks, device=0, function="step"):
    """blocks: (MiB, state)."""
    address = start = 0x7F00_0000_0000 + (number << 32)
    rows = []
    for length, state in blocks:
        stack = frames(function) if state == LIVE else []
        asked = length * MIB - 512 if state == LIVE else 0
        rows.append(
            {"address": address, "size": length * MIB, "requested_size": asked, "state": state, "frames": stack}
        )
        address += length * MIB
    return {
        "device": device,
        "address": start,
        "total_size": address - start,
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "frames": [],
        "blocks": rows,
    }


def snapshot(segments, trace=()):
    settings = {"garbage_collection_threshold": 0.0, "roundup_power2_divisions": {"1": 0}, "max_split_size": -1}
    return {"segments": segments, "device_traces": [list(trace)], "allocator_settings": settings}


def fragmented(count=20):
    holes = [segment(number, [(2, LIVE), (60, IDLE), (4, LIVE), (34, IDLE)]) for number in range(count)]
    return [*holes, segment(count, [(20, IDLE)]), segment(count + 1, [(300, LIVE), (8, PENDING)], function="load")]


def pickled(segments, trace=()):
    return pickle.dumps(snapshot(segments, trace))
