import random

import networkx as nx
import numpy as np
import pytest

from dumpscope.heap import dominators
from dumpscope.heap.dominators import dominator_tree
from dumpscope.heap.edges import Edges, Pairs, Strength, by_source
from dumpscope.heap.reach import NO_REFERRER, Starts, find_reach
from dumpscope.support import compiled

TOP = -1


def random_graph(seed):
    """From sparse to dense, with loops and repeated edges. Half have short edges, and so are deep. Half hold a tree."""
    choice = random.Random(seed)
    nodes = choice.choice([1, 5, 20, 300])
    reach = choice.choice([4, nodes])
    sources = choice.choices(range(nodes), k=int(nodes * choice.choice([0.02, 0.1, 0.8, 1.3, 2, 4])))
    pairs = [(source, (source + choice.randint(-reach // 2, reach)) % nodes) for source in sources]
    if choice.random() < 0.5:
        pairs += [(max(node - choice.randint(1, reach), 0), node) for node in range(nodes)]
    return nodes, pairs, choice.choices(range(nodes), k=choice.choice([1, 1, 4]))


def analyzed(nodes, edges, roots, size, delay=None):
    """Edges are (source, target, strength) and roots are (node, strength)."""
    source, target, strength = np.array(edges, np.int32).reshape(-1, 3).T
    graph = by_source([(Pairs(source.copy(), target.copy(), strength.astype(np.uint8)), None)], nodes)
    node, strength = np.array(roots, np.int32).T
    starts = Starts(node.copy(), strength.astype(np.uint8), np.array(delay or [0] * len(node), np.uint8))
    reach = find_reach(graph, starts)
    return reach, dominator_tree(graph, reach, starts, size)


def strongest_paths(edges):
    """The rule, done the slow way: each node's strength, and the graph of the edges that count."""
    best = {}
    for level in Strength:
        usable = nx.DiGraph([(source, target) for source, target, strength in edges if strength <= level])
        for node in nx.descendants(usable, TOP) if TOP in usable else ():
            best.setdefault(node, level)
    best[TOP] = Strength.EXACT
    counted = [(a, b) for a, b, strength in edges if a in best and max(best[a], strength) == best[b]]
    depth = {}
    for level in (Strength.POINTER, Strength.INTERIOR):
        inside = [(a if best[a] == level else TOP, b) for a, b in counted if best[b] == level]
        depth |= nx.single_source_shortest_path_length(nx.DiGraph(inside), TOP) if inside else {}
    sure = {(a, b) for a, b, strength in edges if strength < Strength.POINTER}
    longer = {(a, b) for a, b in counted if b in depth and best[a] == best[b] and (depth[a] + 1 - depth[b]) % 256}
    return best, nx.DiGraph(list(set(counted) - (longer - sure)))


def assert_matches_networkx(seed):
    nodes, pairs, starts = random_graph(seed)
    choice = random.Random(seed)
    strengths = choice.choice([[Strength.EXACT], [Strength.EXACT, Strength.POINTER], list(Strength)])
    edges = [(*pair, choice.choice(strengths)) for pair in pairs]
    roots = [(root, choice.choice(strengths)) for root in starts]
    best, graph = strongest_paths(edges + [(TOP, *root) for root in roots])
    size = np.arange(nodes) * 8 + 16
    reach, tree = analyzed(nodes, edges, roots, size)
    assert reach.strength(slice(None)).tolist() == [best.get(node, 0) for node in range(nodes)]
    node = [TOP, *tree.node[1:].tolist()]
    expected = {below: above for below, above in nx.immediate_dominators(graph, TOP).items() if below != TOP}
    assert {node[number]: node[tree.dominator[number]] for number in range(1, len(node))} == expected
    distance = nx.single_source_shortest_path_length(graph, TOP)
    for each in expected:
        assert graph.has_edge(int(reach.referrer(each)), each)
        assert len(strengths) > 1 or distance[each] == distance[int(reach.referrer(each))] + 1
    for number in range(1, len(node), 23):  # retained is what becomes unreachable without the node
        kept = nx.descendants(nx.restricted_view(graph, [node[number]], []), TOP)
        assert tree.retained[number] == size[list(set(expected) - kept)].sum()


def test_a_library_s_list_of_its_handles_does_not_take_a_block_from_a_variable():
    variable, handle, table, stray = range(4)
    edges = [(variable, handle, Strength.FIELD), (table, handle, Strength.POINTER), (table, stray, Strength.POINTER)]
    _, tree = analyzed(4, edges, [(table, Strength.GLOBAL), (variable, Strength.EXACT)], np.array([1, 10, 100, 1000]))
    assert tree.retained[tree.number[[variable, table]]].tolist() == [11, 1100]


@pytest.mark.parametrize(("delay", "referrer"), [(0, NO_REFERRER), (3, 1)])
def test_a_delay_changes_a_root_s_path_and_not_who_keeps_it(delay, referrer):
    program, attribute, library, table = range(4)
    edges = [(*pair, Strength.EXACT) for pair in ((program, attribute), (attribute, library), (library, table))]
    roots = [(program, Strength.EXACT), (library, Strength.EXACT)]
    reach, tree = analyzed(4, edges, roots, np.array([1, 10, 100, 1000]), [0, delay])
    assert reach.referrer(library) == referrer
    assert tree.retained[tree.number[[program, library]]].tolist() == [11, 1100]


def test_dominators_retained_sizes_and_shortest_paths_equal_those_of_networkx():
    for seed in range(400):
        assert_matches_networkx(seed)


def test_the_compiled_loops_agree_too(monkeypatch):
    monkeypatch.setattr(compiled, "COMPILE_ABOVE_STEPS", 0)
    for seed in range(400, 600):
        assert_matches_networkx(seed)


@pytest.mark.parametrize("allowance", [0, 1])
def test_they_are_right_where_lifting_runs_out_of_steps(monkeypatch, allowance):
    monkeypatch.setattr(dominators, "CLIMBS_PER_EDGE", allowance)
    for seed in range(600, 750):
        assert_matches_networkx(seed)


def test_a_long_list_whose_links_all_refer_to_one_object_is_ordinary_input():
    """Each of those edges would climb the whole list. The list's last link also has a second way to it."""
    links, top, shared = 1_000_000, 0, 1
    link = np.arange(2, 2 + links)
    source, target = (
        np.r_[top, top, link[:-1], link, shared],
        np.r_[shared, 2, link[1:], np.full(links, shared), link[-1]],
    )
    edges = np.c_[source, target, np.full(len(source), Strength.EXACT)]
    _, tree = analyzed(links + 2, edges, [(top, Strength.EXACT)], np.ones(links + 2, np.int64))
    assert tree.retained[tree.number[[top, shared, link[0], link[-1]]]].tolist() == [links + 2, 1, links - 1, 1]


def test_a_long_doubly_linked_list_is_ordinary_input():
    nodes = 3_000_000
    target = np.clip(np.arange(nodes, dtype=np.int32)[:, None] + np.array([1, -1], np.int32), 0, nodes - 1).ravel()
    edges = Edges(2 * np.arange(nodes + 1), target, np.ones(len(target), np.uint8))
    starts = Starts(np.zeros(1, np.int32), np.ones(1, np.uint8), np.zeros(1, np.uint8))
    tree = dominator_tree(edges, find_reach(edges, starts), starts, np.ones(nodes, np.int64))
    assert np.array_equal(tree.retained[1:], np.arange(nodes, 0, -1))
