import numpy as np
import pytest

from tests.dotnet.runs import read_pass
from tests.support.reports import only_process


@pytest.fixture(scope="module", params=["6", "8", "10"])
def graph(request, gc_heap):
    return read_pass(gc_heap(request.param, "workstation").folder / "heap.core").graph()


def targets(graph, node):
    return graph.edge_target[graph.edge_start[node] : graph.edge_start[node + 1]].tolist()


def nodes_of(graph, name):
    return np.flatnonzero(graph.type == graph.type_names.index(name)).tolist()


def root(graph, name):
    (node,) = (node for position, node in enumerate(graph.roots) if graph.root_name(position) == name)
    return node


def test_a_static_field_leads_through_the_whole_list(graph):
    chain = [root(graph, "static Workload.Program.nodes")]
    while following := targets(graph, chain[-1]):
        chain += following
    assert sorted(chain) == nodes_of(graph, "Workload.Node") and len(chain) == 100_000
    assert graph.edge_name(chain[0], chain[1]) == "Next"


def test_references_inside_an_array_of_structs_are_followed(graph):
    (entries,) = targets(graph, root(graph, "static Workload.Program.cache"))
    assert sorted(targets(graph, entries)) == nodes_of(graph, "Workload.Payload")
    assert len(targets(graph, entries)) == 40_000


def test_a_local_variable_is_a_root_of_its_thread(graph):
    (local,) = nodes_of(graph, "Workload.Local")
    assert graph.root_name(graph.roots.tolist().index(local)).startswith("thread ")


def test_strings_can_be_read(graph):
    names = set(graph.texts(np.array([targets(graph, order)[0] for order in nodes_of(graph, "Workload.Order")])))
    assert names == {f"order-{number}" for number in range(5000)}


def test_everything_that_the_workload_keeps_is_reached(graph):
    """That includes a thread-static field, and the value of a `ConditionalWeakTable`."""
    reached = set(graph.roots.tolist())
    pending = list(reached)
    while pending:
        found = set(targets(graph, pending.pop())) - reached
        reached |= found
        pending += found
    missed = {graph.type_names[graph.type[node]] for node in set(range(len(graph.address))) - reached}
    assert nodes_of(graph, "Workload.PerThread") and nodes_of(graph, "Workload.Attachment")
    assert {name for name in missed if name.startswith("Workload.")} == set()


@pytest.mark.parametrize("version", ["6", "10"])
def test_the_list_of_nodes_is_one_holder(gc_heap, version):
    folder = gc_heap(version, "workstation").folder
    holders = only_process(folder / "heap.core", binaries=folder)["holders"]
    (holder,) = (each for each in holders if "Workload.Program.nodes" in " ".join(each["path"]))
    assert holder["retained_bytes"] == 100_000 * 32
