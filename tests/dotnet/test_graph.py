import json

import numpy as np
import pytest

import dumpscope
from dumpscope.binary.files import Binaries
from dumpscope.heap.edges import Strength
from tests.support.reports import only_process, opened
from tests.support.tools import run_cli


@pytest.fixture(scope="module", params=["6", "8", "10"])
def paths(request, gc_heap):
    folder = gc_heap(request.param, "workstation").folder
    return opened(folder / "heap.core", binaries=Binaries(folder)).retention.paths


@pytest.fixture
def graph(paths):
    return paths.graph


def targets(graph, node):
    edges = graph.edges.of(node)
    return graph.edges.target[edges][graph.edges.strength[edges] == Strength.EXACT].tolist()


def nodes_of(graph, name):
    return np.flatnonzero(graph.type == graph.type_names.index(name)).tolist()


def root(graph, name):
    (node,) = (node for node, each in zip(graph.starts.node.tolist(), graph.roots, strict=True) if str(each) == name)
    return node


def test_a_static_field_leads_through_the_whole_list(graph):
    chain = [root(graph, "static Workload.Program.nodes")]
    while following := targets(graph, chain[-1]):
        chain += following
    assert sorted(chain) == nodes_of(graph, "Workload.Node") and len(chain) == 100_000
    assert str(graph.step(chain[0], chain[1])) == "Next"


def test_references_inside_an_array_of_structs_are_followed(graph):
    (entries,) = targets(graph, root(graph, "static Workload.Program.cache"))
    assert sorted(targets(graph, entries)) == nodes_of(graph, "Workload.Payload")
    assert len(targets(graph, entries)) == 40_000


def test_a_local_variable_is_a_root_of_its_thread(paths):
    (local,) = nodes_of(paths.graph, "Workload.Local")
    assert str(paths.to(local).root).startswith("thread ")


def test_strings_can_be_read(graph):
    names = set(graph.texts(np.array([targets(graph, order)[0] for order in nodes_of(graph, "Workload.Order")])))
    assert names == {f"order-{number}" for number in range(5000)}


def test_everything_that_the_workload_keeps_is_reached(graph, paths):
    """That includes a thread-static field, and the value of a `ConditionalWeakTable`."""
    unreached = np.flatnonzero(np.isin(paths.reach.strength(slice(None)), (0, Strength.LAST)))
    missed = set(map(graph.type_name, unreached.tolist()))
    assert nodes_of(graph, "Workload.PerThread") and nodes_of(graph, "Workload.Attachment")
    assert {name for name in missed if name.startswith("Workload.")} == set()


@pytest.mark.parametrize("version", ["6", "10"])
def test_the_list_of_nodes_is_one_holder(gc_heap, version):
    folder = gc_heap(version, "workstation").folder
    holders = only_process(folder / "heap.core", binaries=folder)["holders"]
    (holder,) = (each for each in holders if "Workload.Program.nodes" in " ".join(each["path"]))
    assert holder["retained_bytes"] == 100_000 * 32


def test_questions_work_on_a_managed_heap(gc_heap):
    folder = gc_heap("8", "workstation").folder
    with dumpscope.open(folder / "heap.core", binaries=folder) as dump:
        payloads, nodes = dump.objects(type="Payload"), dump.objects(type="Workload.Node")
        assert (len(payloads), len(nodes)) == (40_000, 100_000)
        assert dump.path(payloads.address[0])[0] == "static Workload.Program.cache"
        first, second = nodes.nlargest(2, "retained").address
        assert dump.references(first)[["address", "via"]].values.tolist() == [[second, "Next"]]
        assert dump.referrers(second).query("keeps").address.tolist() == [first]
    answer = json.loads(
        run_cli("inspect", folder / "heap.core", "nodes", "--json", "--close", "--binaries", folder).stdout
    )
    assert [(each["via"], each["count"]) for each in answer["split"]["levels"][1]["branches"]] == [("Next", 99_999)]
