import numpy as np

from tests.cpython.interpreters import every_build, interpreter
from tests.support.reports import opened

MAIN = "module __main__"
# For each of the workload's payloads, in order: the names on the shortest path to it.
PATHS = [
    [MAIN, "IN_GLOBAL"],
    [MAIN, "IN_INSTANCE", "value"],
    [MAIN, "IN_SLOT", "second"],
    [MAIN, "IN_DICT", None],
    [MAIN, "IN_CLOSURE", "free variable captured"],
    [MAIN, "IN_DEQUE", None],
    [MAIN, "IN_SET", None, "value"],
    [MAIN, "IN_TUPLE", None, None],
    [MAIN, "IN_OBJECT_ARRAY", None],
    [MAIN, "IN_GENERATOR", "local pending of generator()"],
    [MAIN, "Registry", "shared"],
    [MAIN, "IN_NAMESPACE", "inner", None],
    ["local scratch of worker()"],
    [MAIN, "IN_QUEUE", None],
]


@every_build
def test_every_kind_of_reference_is_followed_and_named(workloads, version):
    run = workloads.python("object_zoo.py", 1000, interpreter=interpreter(version))
    paths, ob_size = opened(run.kernel).retention.paths, 32 if version.endswith("t") else 16
    graph, found = paths.graph, []
    is_payload = (np.array(graph.type_names)[graph.type] == "bytearray") & (graph.size >= run.truth["payload"])
    for payload in sorted(
        np.flatnonzero(is_payload).tolist(), key=lambda node: graph.memory.word(graph.blocks.start[node] + ob_size)
    ):
        root, hops = paths.to(payload)
        names = [str(hop.step) if hop.step else None for hop in hops]
        found.append([str(root), *(name for name in names if name != "")])
    # Up to 3.12 a queue's list is an object of its own.
    if found[13][-2:] == [None, None]:
        found[13].pop()
    assert found == PATHS
    objects = np.flatnonzero((graph.size > 0) & (graph.type < graph.first_native_type))
    assert np.count_nonzero(paths.reach.number[objects]) > 0.99 * len(objects)
