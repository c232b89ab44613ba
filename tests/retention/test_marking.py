"""Marking and the merging of edges, beside networkx and plain lists."""

import networkx as nx
import numpy as np
import pytest

from dumpscope.heap.edges import Edges, Pairs, Strength, by_source
from dumpscope.heap.marking import mark_onward
from dumpscope.support import compiled, parallel
from dumpscope.support.searching import count_at_most


@pytest.fixture(params=[0, 1 << 62], ids=["compiled", "interpreted"], autouse=True)
def both_forms(request, monkeypatch):
    monkeypatch.setattr(compiled, "COMPILE_ABOVE_STEPS", request.param)
    monkeypatch.setattr(parallel, "ROWS_PER_STEP", 20)  # larger graphs are shared among the cores


def random_pairs(choice, nodes):
    source, target = choice.integers(0, nodes, (2, choice.integers(0, 3 * nodes)), np.int32)
    return Pairs(source, target, choice.choice([Strength.EXACT, Strength.LAST], len(source)).astype(np.uint8))


def listed(edges):
    sources = np.repeat(np.arange(edges.nodes), np.diff(edges.start))
    return list(zip(sources.tolist(), edges.target.tolist(), edges.strength.tolist(), strict=True))


@pytest.mark.parametrize("weakest", [Strength.FIELD, Strength.LAST])
def test_the_marked_nodes_are_the_seeds_and_their_descendants(weakest):
    choice = np.random.default_rng(1)
    for nodes in choice.integers(1, 60, 200).tolist():
        edges, is_marked = by_source([(random_pairs(choice, nodes), None)], nodes), choice.random(nodes) < 0.05
        graph = nx.DiGraph((source, target) for source, target, strength in listed(edges) if strength <= weakest)
        graph.add_nodes_from([-1])
        graph.add_edges_from((-1, seed) for seed in np.flatnonzero(is_marked).tolist())
        mark_onward(edges, is_marked, weakest)
        assert set(np.flatnonzero(is_marked).tolist()) == nx.descendants(graph, -1)


def test_a_runtime_s_edges_come_first_among_each_node_s_and_none_leads_to_itself():
    choice = np.random.default_rng(2)
    for rows in choice.integers(1, 30, 200).tolist():
        node = np.sort(choice.choice(2 * rows, rows, replace=False)).astype(np.int32)
        own, others = random_pairs(choice, rows), random_pairs(choice, 2 * rows)
        runtime = Edges(np.r_[0, np.cumsum(np.bincount(own.source, minlength=rows))], own.target, own.strength)
        expected = [(node[source], node[target], strength) for source, target, strength in listed(runtime)]
        expected = sorted([*expected, *zip(*others, strict=True)], key=lambda edge: edge[0])
        merged = by_source([(runtime, node), (others, None)], 2 * rows)
        assert listed(merged) == [edge for edge in expected if edge[0] != edge[1]]


def test_counting_onward_agrees_with_numpy_s_search():
    choice = np.random.default_rng(3)
    for length in [0, 1, 2, *choice.integers(3, 500, 50)]:
        values, wanted = np.sort(choice.integers(0, 300, length)), np.sort(choice.integers(-20, 320, 40))
        assert count_at_most(values, wanted).tolist() == np.searchsorted(values, wanted, "right").tolist()
