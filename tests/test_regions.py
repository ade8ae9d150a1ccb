"""Fixed edges, open paths, the search by regions, and best known lengths."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    StopAt,
    all_tours,
    assert_same_weights,
    is_permutation,
    numpy_length,
    small,
)

import tourgrad as tg
from tourgrad.problems.tsp import best_known, regions
from tourgrad.problems.tsp.instances import Batch, group, standard_set
from tourgrad.problems.tsp.optima import prove_optima, shipped_optima
from tourgrad.problems.tsp.references import references, solver_reference
from tourgrad.problems.tsp.tour import Tour
from tourgrad.solving.api import constrained
from tourgrad.solving.tsp import TSP

REGIONS = ["--data.regions=0.5", "--model.policy.fixed_edges=true"]


def holds(tour, edges, start=None, end=None):
    pairs = set(map(frozenset, itertools.pairwise([*tour, *tour[: start is None]])))
    has_ends = start in (None, tour[0]) and end in (None, tour[-1])
    return has_ends and all(frozenset(edge) in pairs for edge in edges)


def length(coords, tour, is_path):
    stops = coords[[*tour, *tour[: not is_path]]]
    return np.linalg.norm(np.diff(stops, axis=0), axis=1).sum()


def cases(count, cities, generator):
    """Edges and ends taken from a random order, so that some tour holds them."""
    for number in range(count):
        order = generator.permutation(cities).tolist()
        start, end = [(None, None), (order[0], None), (order[0], order[-1])][number % 3]
        pairs = itertools.pairwise([*order, *order[: start is None]])
        share = generator.choice([0.1, 0.5, 1])
        yield (
            generator.random((cities, 2)),
            [p for p in pairs if generator.random() < share],
            start,
            end,
        )


@pytest.mark.parametrize("cities", [2, 3, 4, 6])
def test_the_policy_and_the_solver_find_the_shortest_tour_or_path_that_holds_the_edges(cities):
    policy = tg.load_policy(tg.policies.saving.PRETRAINED)
    for coords, edges, start, end in cases(15, cities, np.random.default_rng(cities)):
        allowed = [t for t in all_tours(cities).tolist() if holds(t, edges, start, end)]
        best = min(length(coords, tour, start is not None) for tour in allowed)
        given = {"start": start, "end": end, "fixed_edges": edges}
        (found,) = tg.solve(coords, policy, width=200, symmetries=1, **given)
        assert found.tour in allowed and found.length == pytest.approx(best)
        instance = constrained(tg.Instance("a", coords), **given)
        assert solver_reference(instance).length == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("decode", ["greedy", "sample", "beam", "stochastic_beam", "regions"])
def test_every_search_keeps_the_edges_and_the_ends(decode):
    effort = {"rounds": 2} if decode == "regions" else {"symmetries": 2}
    effort |= {"width": 1 if decode == "greedy" else 2}
    cities = 250 if decode == "regions" else 30
    for coords, edges, start, end in cases(6, cities, np.random.default_rng(1)):
        (found,) = tg.solve(coords, None, decode, start=start, end=end, fixed_edges=edges, **effort)
        assert sorted(found.tour) == list(range(cities)) and holds(found.tour, edges, start, end)
        assert found.length == pytest.approx(length(coords, found.tour, start is not None))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"fixed_edges": [(0, 1), (0, 2), (0, 3)]}, "city 0 has fixed edges"),
        ({"fixed_edges": [(1, 1)]}, "city 1 has fixed edges"),
        ({"fixed_edges": [(0, 1), (1, 2), (2, 0)]}, "loop"),
        ({"fixed_edges": [(0, 1), (0, 2)], "start": 0}, "city 0 has fixed edges"),
        ({"fixed_edges": [(1, 2)], "start": 1, "end": 2}, "start to its end"),
        ({"fixed_edges": [(1, 2)], "start": 2, "end": 1}, "start to its end"),
        ({"start": 1, "checkpoint": small(fixed_edges=True)}, "trained on them"),
        ({"decode": "regions", "checkpoint": small()}, "trained on fixed edges"),
    ],
)
def test_what_no_tour_or_policy_can_do_is_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        tg.solve(np.random.default_rng(0).random((5, 2)), **given)


def test_a_free_end_is_found_far_from_the_start():
    along = np.random.default_rng(0).permutation(200)
    coords = np.stack([along, np.sin(along / 5) * 3], 1)
    (found,) = tg.solve(coords, start=int(along.argmin()), rounds=12)
    assert found.length == pytest.approx(length(coords, along.argsort().tolist(), True), rel=0.02)


def test_cities_all_round_the_globe_come_within_half_a_percent():
    (found,) = tg.solve(ROOT / "tests/data/ordinary/world.csv")
    assert found.length < 1.005 * prove_optima(group([found.instance])[0][1]).item()


def test_a_hilbert_curve_passes_a_grid_in_unit_steps():
    grid = np.random.default_rng(0).permutation(list(itertools.product(range(16), repeat=2)))
    assert (np.abs(np.diff(grid[regions.curve_order(grid * 1.0)], axis=0)).sum(1) == 1).all()


def test_any_reordering_of_overlapping_regions_leaves_one_tour_that_is_no_longer():
    coords, policy = torch.rand(1, 60, 2, dtype=torch.float64), small(fixed_edges=True)
    tour = Tour(Batch(coords), order=np.arange(60))
    lengths = []
    for _ in range(30):
        proposal = tour.propose(12, 7)
        tour.consider(proposal, TSP().apply(policy, proposal.batch).sample(1).sequences[:, 0])
        assert is_permutation(torch.from_numpy(tour.sequence))
        lengths.append(numpy_length(coords.numpy(), tour.sequence[None, None]).item())
    assert (np.diff(lengths) < 1e-9).all() and lengths[-1] < 0.5 * lengths[0]


def test_regions_come_near_the_best_known_and_do_not_depend_on_other_instances():
    coords = standard_set("test", 500, 2).numpy()
    together = tg.solve(coords, rounds=8)
    assert tg.solve(coords[1], rounds=8)[0].length == pytest.approx(together[1].length, rel=0.01)
    known = references([one.instance for one in together])
    assert [reference.kind for reference in known] == ["best known"] * 2
    assert all(1 < a.length / b.length < 1.05 for a, b in zip(together, known, strict=True))


def test_the_default_follows_the_size_and_the_policy(monkeypatch):
    monkeypatch.setattr("tourgrad.solving.search._ROUNDS", 1)
    sets = [np.random.default_rng(0).random((n, 2)) for n in (4, 160)]
    assert [one.budget["decode"] for one in tg.solve(sets)] == ["beam", "regions"]
    assert tg.solve(sets[1], width=1, symmetries=1)[0].budget["tours"] == 1
    monkeypatch.setattr("tourgrad.solving.tours._LARGEST_FOR_BEAM", 3)
    assert tg.solve(sets[0], small(fixed_edges=True))[0].budget["decode"] == "beam"
    with pytest.raises(ValueError, match="5000 that a policy decodes at once"):
        tg.solve(np.zeros((5001, 2)), small())
    with pytest.raises(ValueError, match="limit of 100000"):
        tg.solve(np.zeros((100_001, 2)))


def test_ctrl_c_gives_the_best_so_far(monkeypatch):
    coords, consider, calls = np.random.default_rng(0).random((300, 2)), Tour.consider, []

    def interrupted(*arguments):
        calls.append(consider(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt

    (expected,) = tg.solve(coords, rounds=2)
    monkeypatch.setattr(Tour, "consider", interrupted)
    assert tg.solve(coords, rounds=1000)[0].tour == expected.tour


def test_the_command_solves_a_path_and_a_file_with_fixed_edges(tourgrad):
    capitals = ROOT / "examples/capitals.csv"
    first, *_, last = tg.read_instances(capitals)[0].ids
    quick = ["--width=16", "--symmetries=2"]
    said = tourgrad("solve", capitals, f"--start={last}", f"--end={first}", "--plot=a.png", *quick)
    assert f"open path: {last} > " in said and said.strip().endswith(first) and "gap" not in said
    assert "beam, width 16 x symmetries 2 = tours 32" in said
    nodes = "1 0 0\n2 0 30\n3 40 30\n4 40 0\n"
    header = "EDGE_WEIGHT_TYPE: EUC_2D\nFIXED_EDGES_SECTION\n1 3\n-1\nNODE_COORD_SECTION\n"
    Path("a.tsp").write_text(header + nodes)
    found = json.loads(tourgrad("solve", "a.tsp", "--json", "--reference=solver", *quick))
    assert (found["length"], found["reference"], found["reference_kind"]) == (
        160,
        160,
        "best known",
    )
    with pytest.raises(SystemExit, match="only solve and predict"):
        tourgrad("test", "--ckpt_path=pretrained", "--data.test_file=a.tsp")
    Path("a.tsp").write_text(header.replace("1 3", "1 9") + nodes)
    with pytest.raises(SystemExit, match="no city has the id 9"):
        tourgrad("solve", "a.tsp")


def test_linhp318_keeps_its_edge_and_gets_the_whole_tours_optimum(tourgrad, reference_data):
    path = reference_data / "tsplib/linhp318.tsp"
    found = json.loads(tourgrad("solve", path, "--json", "--rounds=10"))
    assert holds(found["tour"], [(1, 214)])
    assert found["reference"] == 45214 and 0 <= found["gap_percent"] < 5


def test_the_solver_by_regions_comes_near_a_proved_optimum(monkeypatch):
    monkeypatch.setattr(best_known, "_LARGEST", 60)
    found = best_known.solver_length(Batch(standard_set("test", 100, 1)))
    assert 1 - 1e-9 <= found / shipped_optima("test", 100)[0] < 1.03


def test_training_regions_are_valid_and_the_policy_keeps_to_them():
    batch = regions.random_regions(0, 0, 300, 9, "mixed")
    mates, is_open = batch.fixed
    assert (mates.gather(1, mates) == torch.arange(9)).all() and 10 < is_open.sum() < 60
    distribution = TSP().apply(small(fixed_edges=True), batch)
    sample = distribution.sample(4)
    torch.testing.assert_close(
        distribution.log_prob(sample.sequences), sample.log_prob, atol=1e-4, rtol=0
    )
    costs = TSP().cost(batch, sample.sequences)
    for row, tour in enumerate(sample.sequences[:, 0].tolist()):
        edges = [(a, b) for a, b in enumerate(mates[row].tolist()) if a != b]
        assert holds(tour, edges, 0 if is_open[row] else None)
        assert costs[row, 0] == pytest.approx(length(batch.coords[row].numpy(), tour, is_open[row]))


def test_a_run_on_regions_resumes_exactly_and_can_then_solve_by_them(fit, tourgrad):
    stop = f"--trainer.callbacks+={{class_path: helpers.{StopAt.__name__}, init_args: {{step: 4}}}}"
    with pytest.raises(SystemExit):
        fit(*REGIONS, stop)
    fit(*REGIONS, stop)
    fit(*REGIONS, "--run_dir=whole")
    assert_same_weights("run/checkpoints/last.ckpt", "whole/checkpoints/last.ckpt")
    assert tg.load_policy("run/checkpoints/last.ckpt").knows_fixed_edges
    with pytest.raises(SystemExit, match="fixed_edges=true"):
        fit("--data.regions=1", "--run_dir=other")


def test_validation_sets_shrink_with_the_size_and_have_references():
    for cities, count in ((200, 50), (500, 8), (1000, 4)):
        (batch,) = tg.TSPDataModule(num_cities=cities).evaluation_set("val")
        assert len(batch.coords) == len(batch.optimum) == count
