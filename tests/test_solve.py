import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY_RUN, all_tours, numpy_length, small

import tourgrad as tg
from tourgrad.policies.saving import PRETRAINED
from tourgrad.problems.tsp.instances import standard_set
from tourgrad.problems.tsp.optima import shipped_optima
from tourgrad.solving import search

DECODES = ["greedy", "sample", "beam", "stochastic_beam", "regions"]


def published_optima(folder):
    lines = (line.split(":") for line in (folder / "optima.txt").read_text().splitlines())
    return {name.strip(): int(length.split()[0]) for name, length in lines}


def test_every_tsplib_file_is_solved_or_refused_and_optimal_tours_score_exactly(
    tourgrad, reference_data
):
    folder, scored = reference_data / "tsplib", 0
    refused = {"br17": "ATSP"}
    refused |= dict.fromkeys(["bays29", "gr24", "si175"], "EXPLICIT")
    for path in folder.glob("*.*tsp"):
        if path.stem in refused:
            with pytest.raises(SystemExit, match=refused[path.stem]):
                tourgrad("solve", path)
            continue
        if path.stem == "linhp318" or path.stat().st_size > 30_000:  # see test_regions
            continue
        tour, optimum = path.with_suffix(".opt.tour"), published_optima(folder)[path.stem]
        known = ["--reference", tour] if tour.exists() else ["--optimum", optimum]
        found = json.loads(tourgrad("solve", path, "--decode=greedy", "--json", *known))
        assert sorted(found["tour"]) == list(range(1, len(found["tour"]) + 1))
        assert found["length"] >= found["reference"] == optimum
        scored += tour.exists()
    assert scored == 14


def test_the_default_search_is_within_a_percent_on_tsplib(reference_data):
    folder = reference_data / "tsplib"
    for name in ("berlin52", "d198"):
        (found,) = tg.solve(folder / f"{name}.tsp")
        assert found.length <= 1.01 * published_optima(folder)[name]


@pytest.mark.parametrize(("cities", "published"), [(20, 0.12), (50, 0.64), (100, 1.07)])
def test_the_pretrained_policy_beats_pomos_single_trajectory(cities, published):
    optima = shipped_optima("test", cities)
    found = tg.solve(standard_set("test", cities, len(optima)), decode="greedy")
    assert tg.OptimalityGap()(torch.tensor([one.length for one in found]), optima) < published
    assert PRETRAINED.stat().st_size <= 3e6


@pytest.mark.parametrize("decode", DECODES)
def test_each_decoding_repeats_itself_and_keeps_the_input_order(decode):
    generator = np.random.default_rng(0)
    sets = [generator.random((n, 2)) for n in (9, 1, 30, 2, 9, 3)] + [np.ones((6, 2))]
    first, second = (
        tg.solve(sets, decode=decode, width=1 if decode == "greedy" else 4) for _ in range(2)
    )
    for coords, one, other in zip(sets, first, second, strict=True):
        assert sorted(one.tour) == list(range(len(coords))) and one.tour == other.tour
        assert one.tour[0] == 0
        assert one.length == pytest.approx(
            numpy_length(coords[None], np.array([[one.tour]])).item()
        )


@pytest.mark.parametrize("decode", DECODES[1:-1])
def test_a_wide_search_in_small_chunks_finds_the_optimum(decode, monkeypatch):
    monkeypatch.setattr(search, "_CITIES_PER_CHUNK", 600)
    coords = np.random.default_rng(0).random((3, 6, 2))
    found = tg.solve(coords, small(), decode, width=950, symmetries=2)
    best = numpy_length(coords, all_tours(6)[None].numpy()).min(1)
    assert [one.length for one in found] == pytest.approx(best)


def test_shifting_scaling_and_reordering_keep_the_greedy_tour():
    generator = np.random.default_rng(1)
    coords, order = generator.random((20, 60, 2)), generator.permutation(60)
    moved = tg.solve(coords[:, order] * 3000 + [5e5, 5.4e6], decode="greedy")
    for one, plain in zip(moved, tg.solve(coords, decode="greedy"), strict=True):
        rows = order[one.rows]
        assert np.roll(rows, -rows.argmin()).tolist() == plain.tour


def test_a_tour_starts_at_the_first_city_of_its_file():
    (found,) = tg.solve(ROOT / "tests/data/ordinary/start-city-a.csv")
    assert (found.tour[0], found.length) == ("Depot", pytest.approx(175.876961))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_of_any_float_type_are_solved(dtype):
    corners = torch.tensor([[0, 0], [3, 4], [3, 0], [0, 4]], dtype=dtype, requires_grad=True)
    for source in (corners * 1, corners[None], [corners], list(corners), tg.Instance("a", corners)):
        assert [one.length for one in tg.solve(source, "pretrained", width=4, symmetries=1)] == [14]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": {"locs": np.ones((4, 2))}}, "solve takes files.*not a dict"),
        ({"source": [{"x": 1, "y": 2}]}, "solve takes"),
        ({"source": None}, "solve takes"),
        ({"source": []}, "solve takes"),
        ({"source": (point for point in [[0, 1]])}, "solve takes"),
        ({"source": [[0, 1], [2]]}, "pairs"),
        ({"source": torch.ones(4, 2) * 1j}, "complex"),
        ({"source": torch.ones(4, 2, device="meta")}, "not an array of numbers"),
        ({"source": np.ma.masked_equal([[0, 1], [2, 3]], 3)}, "NaN"),
        ({"source": np.ones((4, 2)), "columns": "x,y"}, "no file is given"),
        ({"source": np.ones((4, 2)), "checkpoint": {}}, "checkpoint takes"),
    ],
)
def test_solve_says_what_it_takes(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        tg.solve(**arguments)


def test_outputs_keep_ids_and_text(tourgrad):
    Path("in.csv").write_text(
        "name,lat,lon\n=1+1,48,2\nKöln,51,7\n$x_$,41,12\nLeón,42,-5\n", "utf-8"
    )
    found = json.loads(tourgrad("solve", "in.csv", "--json", "--out=out.csv", "--plot=tour.png"))
    assert (sorted(found["tour"]), found["metric"]) == (
        ["$x_$", "=1+1", "Köln", "León"],
        "great_circle_km",
    )
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == [city.replace("=", "'=") for city in found["tour"]]
    assert Path("tour.png").read_bytes().startswith(b"\x89PNG")
    tourgrad("solve", "in.csv", "--out=out.tour")
    assert "gap 0.00%" in tourgrad("solve", "in.csv", "--reference=out.tour")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out=in.csv"], "is an input"),
        (["--out=link.csv"], "is an input"),
        (["--out=tour.xyz"], "must end in"),
        (["--columns=a,b"], "no columns"),
        (["in.csv", "other.csv", "--out=a.tour"], "suit one instance"),
        (["--width=0"], "width"),
        (["--width=9999999"], "at most"),
        (["--decode=greedy", "--width=4"], "greedy"),
        (["--decode=beam", "--rounds=4"], "rounds serve"),
        (["--decode=regions", "--symmetries=4"], "own views"),
        (["--rounds=0"], "at least 1"),
        (["--end=1"], "needs a start"),
        (["--start=7"], "0 cities have the id '7'"),
        (["--start=1", "--cost=longest_edge"], "serve tour_length"),
        (["--checkpoint=in.csv"], "no checkpoint"),
    ],
)
def test_bad_options_are_refused(tourgrad, arguments, cause):
    Path("in.csv").write_text("0,0\n1,0\n0,1\n")
    Path("link.csv").symlink_to("in.csv")
    with pytest.raises(SystemExit, match=cause):
        tourgrad("solve", "in.csv", *arguments)
    assert Path("in.csv").read_text() == "0,0\n1,0\n0,1\n"


def test_the_readers_feed_training_and_evaluation_in_the_files_own_units(tourgrad):
    generator = np.random.default_rng(0)
    rows = [f"{i},{a},{b}\n" for i in range(6) for a, b in generator.random((5 + i % 2, 2)) * 9]
    Path("own.csv").write_text("instance,lat,lon\n" + "".join(rows))
    tourgrad(
        "fit", *TINY_RUN, "--data.train_file=own.csv", "--data.val_file=own.csv", "--run_dir=run"
    )
    said = tourgrad(
        "test", "--run_dir=run", "--data.test_file=own.csv", "--data.compute_optima=true"
    )
    found = tg.solve("own.csv", "run/checkpoints/best.ckpt", "greedy")
    assert f"{np.mean([one.length for one in found]):.3f}"[:-1] in said
    assert "test/gap_percent" in said
