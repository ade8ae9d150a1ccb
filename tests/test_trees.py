import itertools

import pytest
import torch
from helpers import is_permutation, small
from scipy.sparse.csgraph import connected_components

from tourgrad.policies.encoder import spaced_distances
from tourgrad.policies.trees import _TEMPERATURE, even_trees
from tourgrad.problems.tsp.instances import Fixed


def by_enumeration(lengths):
    """Each edge's chance, over all spanning trees, of which a shorter one is the likelier."""
    n, trees = len(lengths), []
    for edges in itertools.combinations(itertools.combinations(range(n), 2), n - 1):
        tree = torch.zeros_like(lengths)
        tree[tuple(zip(*edges, strict=True))] = 1
        if connected_components(tree.numpy(), directed=False)[0] == 1:
            trees.append(tree)
    trees = torch.stack(trees)
    assert len(trees) == n ** (n - 2)
    chances = (-(trees * lengths).sum((1, 2)) / _TEMPERATURE).softmax(0)
    return torch.tensordot(chances, trees + trees.mT, 1)


@pytest.mark.parametrize("cities", [2, 3, 5])
def test_the_chances_are_those_of_all_trees_under_the_tolls(cities):
    distances = spaced_distances(torch.rand(1, cities, 2).double())
    tolls = even_trees(distances, rounds=2).tolls[0]
    expected = by_enumeration(distances[0] + tolls + tolls.T)
    torch.testing.assert_close(even_trees(distances, rounds=3).chances[0], expected)


def test_the_tolls_even_out_the_degrees():
    distances = spaced_distances(torch.rand(8, 30, 2))
    first, usual, last = (
        (trees.chances.sum(-1) - 2 * 29 / 30).abs().mean()
        for trees in (even_trees(distances, 1), even_trees(distances), even_trees(distances, 200))
    )
    assert last < 0.01 < usual < first / 2


@pytest.mark.parametrize("cities", [1, 2, 9, 300])
def test_any_layout_has_a_trees_worth_of_edges(cities):
    spread = torch.rand(cities, 2)
    outlier = torch.cat([1e-4 * spread[1:], torch.ones(1, 2)])
    coords = torch.stack([spread, 0 * spread, spread.round(), spread[:, [0, 0]] ** 9, outlier])
    trees = even_trees(spaced_distances(coords))
    assert all(part.isfinite().all() for part in trees)
    edges = trees.chances.sum((1, 2)) / 2
    torch.testing.assert_close(edges, torch.full((5,), cities - 1.0), atol=0.01, rtol=0)
    assert is_permutation(small()(coords).sample(2).sequences)


def test_a_fixed_edge_is_likely_however_long():
    coords = torch.rand(1, 12, 2)
    coords[0, :2] = torch.tensor([[0.0, 0], [1, 1]])
    fixed = Fixed(torch.tensor([[1, 0, *range(2, 12)]]), torch.tensor([False]))
    trees = small(fixed_edges=True).spanning_trees
    free, tied = (trees(spaced_distances(coords), one)[1][0, 0, 1].exp() for one in (None, fixed))
    assert free < 0.01 < 0.5 < tied
