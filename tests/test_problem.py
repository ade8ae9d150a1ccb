"""Metrics, costs, random instances and optima."""

import numpy as np
import pytest
import torch
from helpers import all_tours, numpy_length, small, trainer
from scipy import stats

import tourgrad as tg
from tourgrad.problems.tsp import optima
from tourgrad.problems.tsp.costs import Cost
from tourgrad.problems.tsp.instances import Batch, random_instances, standard_set
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE, distance_matrix, edge_length, planar


def points(*rows):
    return torch.tensor(rows, dtype=torch.float64)


@pytest.mark.parametrize(
    ("metric", "a", "b", "length"),
    [
        ("euclidean", (0, 0), (1.5, 2), 2.5),
        ("EUC_2D", (0, 0), (1.5, 2), 3),
        ("CEIL_2D", (0, 0), (1, 1), 2),
        ("ATT", (0, 0), (10, 0), 4),
        ("ATT", (0, 0), (30, 10), 10),
        ("GEO", (0, -0.30), (0, 0.30), 112),
        (GREAT_CIRCLE, (0, 179.5), (0, -179.5), 111.195),
        (GREAT_CIRCLE, (90, 0), (0, 77), 10007.557),
    ],
)
def test_edge_lengths(metric, a, b, length):
    assert edge_length(*points(a, b), metric).item() == pytest.approx(length, abs=1e-3)


@pytest.mark.parametrize("centre", [(0, 180), (70, -20), (89, 0)])
def test_the_plane_keeps_nearby_distances_on_the_earth(centre):
    places = points(centre) + torch.rand(10, 2).double() * 2 - 1
    flat = distance_matrix(planar(places, GREAT_CIRCLE)) * 6371.0088
    torch.testing.assert_close(flat, distance_matrix(places, GREAT_CIRCLE), rtol=1e-3, atol=1e-6)


def test_the_built_in_costs():
    batch, tours = Batch(points((0, 0), (3, 0), (3, 4))[None]), torch.tensor([[[0, 1, 2]]])
    assert (Cost()(batch, tours).item(), Cost("longest_edge")(batch, tours).item()) == (12, 5)


@pytest.mark.parametrize("layout", ["uniform", "clustered", "mixed"])
def test_an_instance_depends_only_on_its_key_and_number(layout):
    whole = random_instances(3, 0, 10, 7, layout)
    assert torch.equal(random_instances(3, 4, 5, 7, layout), whole[4:9])
    assert not torch.equal(random_instances(4, 0, 10, 7, layout), whole)
    assert whole.min() >= 0 and whole.max() <= 1


def test_uniform_cities_are_uniform_and_clustered_ones_are_closer():
    uniform, clustered = (
        random_instances(0, 0, 200, 50, kind) for kind in ("uniform", "clustered")
    )
    assert stats.kstest(uniform.flatten(), "uniform").pvalue > 0.01
    nearest = [
        distance_matrix(x).topk(2, largest=False).values.mean() for x in (uniform, clustered)
    ]
    assert nearest[1] < 0.8 * nearest[0]


@pytest.mark.parametrize("grid", [None, 4])
def test_proved_optima_equal_enumeration(grid):
    coords = (
        torch.rand(25, 8, 2).double() if grid is None else torch.randint(grid, (25, 8, 2)).double()
    )
    tours = all_tours(8)[None, :5040].numpy()
    expected = [numpy_length(instance[None], tours).min() for instance in coords.numpy()]
    assert optima.prove_optima(Batch(coords)).tolist() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["ulysses16", "att48", "berlin52", "st70"])
def test_proved_optima_equal_tsplibs(reference_data, name):
    (instance,) = tg.read_instances(reference_data / f"tsplib/{name}.tsp")
    length = optima.prove_optima(Batch(torch.tensor(instance.coords)[None], instance.metric)).item()
    assert f"{name} : {length:.0f}\n" in (reference_data / "tsplib/optima.txt").read_text()


@pytest.mark.parametrize("cities", [20, 100])
def test_shipped_optima_equal_the_reference(reference_data, cities):
    expected = np.load(reference_data / f"attention-model/expected_tsp{cities}.npz")[
        "optimal_length"
    ]
    np.testing.assert_allclose(optima.shipped_optima("test", cities)[: len(expected)], expected)


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize(("cities", "least"), [(20, 10_000), (50, 1000), (100, 200)])
def test_the_command_recomputes_shipped_optima(tourgrad, split, cities, least):
    assert len(optima.shipped_optima(split, cities)) >= least
    said = tourgrad("optima", f"--split={split}", f"--num_cities={cities}", "--count=1")
    assert float(said.split()[-1]) < 1e-9


def test_other_optima_are_computed_on_request_and_cached(monkeypatch):
    module = tg.TSPModule(small())

    def validate(**arguments):
        data = tg.TSPDataModule(7, val_size=60, **arguments)
        return trainer().validate(module, data, verbose=False)[0]

    assert "val/gap_percent" not in validate()
    first = validate(compute_optima=True)
    monkeypatch.setattr(optima, "_prove", None)
    assert validate(compute_optima=True) == first
    coords = standard_set("val", 7, 60)
    best = numpy_length(coords.numpy(), all_tours(7)[None, :720].numpy()).min(1)
    lengths = [found.length for found in tg.solve(coords, module.policy, "greedy")]
    assert first["val/gap_percent"] == pytest.approx(100 * (lengths / best - 1).mean(), rel=1e-5)
