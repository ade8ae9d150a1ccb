"""`solve` on the CVRP: its files, its outputs, its refusals and its groups of routes."""

import csv
import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from routing import is_feasible, length_of, optimum_of, routes_of, small_router

import tourgrad as tg
from tourgrad.formats.cvrp import read_instances
from tourgrad.policies.saving import PRETRAINED_CVRP, save_policy
from tourgrad.problems.cvrp import references
from tourgrad.problems.cvrp.instances import standard_set

POINTS = [[50, 40], [12, 80], [20, 95], [91, 17], [77, 5], [60, 66]]
DEMANDS, CAPACITY = [4, 6, 3, 7, 0], 10
NAMES = ["Depot", "Zoë", "=1+1", "007", "B, north", "Ely"]
VRP = "\n".join(
    [
        "NAME : small\nCOMMENT : by GEOFFREY, 2 trucks\nTYPE : CVRP\nDIMENSION : 6",
        "EDGE_WEIGHT_TYPE : EUC_2D\nCAPACITY : 10\nNODE_COORD_SECTION",
        *(f"{i} {x} {y}" for i, (x, y) in enumerate(POINTS, 1)),
        "DEMAND_SECTION",
        *(f"{i} {demand}" for i, demand in enumerate([0, *DEMANDS], 1)),
        "DEPOT_SECTION\n1\n-1\nEOF\n",
    ]
)
ROWS = [
    f'"{name}",{x},{y},{demand}'
    for name, (x, y), demand in zip(NAMES, POINTS, [0, *DEMANDS], strict=True)
]
TABLE = "\n".join(["name,x,y,demand", *ROWS])
RECORD = (POINTS[0], POINTS[1:], DEMANDS, float(CAPACITY))
FIELDS = dict(zip(("depot", "locs", "demand", "capacity"), RECORD, strict=True))


def saved(name, content):
    path = Path(name)
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".pt":
        torch.save(content, path)
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content))
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def twice(fields):
    return {key: np.array([value, value]) for key, value in fields.items()}


SPELLINGS = {
    "plain.vrp": VRP,
    "windows.vrp": VRP.replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
    "lower.vrp": VRP.lower(),
    "zipped.vrp.gz": gzip.compress(VRP.encode()),
    "shuffled.vrp": VRP.replace("2 4\n3 6", "3 6\n2 4"),
    "depot-last.vrp": VRP.replace("1 50 40\n", "").replace("6 60 66", "6 60 66\n1 50 40"),
    "plain.csv": TABLE,
    "blank-depot.csv": TABLE.replace('"Depot",50,40,0', "Yard,50,40,"),
    "depot-last.csv": "\n".join(["Customer,X,Y,Demand (kg)", *ROWS[1:], ROWS[0]]),
    "published.pkl": [RECORD] * 3,
    "nested-depot.pkl": [([POINTS[0]], *RECORD[1:])],
    "set.npz": twice(FIELDS),
    "one.npz": FIELDS,
    "tensors.pt": {key: torch.tensor(value) for key, value in twice(FIELDS).items()},
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_same_instance(name):
    capacity = CAPACITY if name.endswith(".csv") else None
    for instance in read_instances(saved(name, SPELLINGS[name]), capacity):
        assert instance.coords.tolist() == POINTS
        assert (instance.demands.tolist(), instance.capacity) == (DEMANDS, CAPACITY)


@pytest.mark.parametrize(
    ("name", "content", "capacity"),
    [
        ("tonnes.csv", "x;y;Menge\n0;0;0\n9;1;0,1\n9;2;0,2\n9;3;0,4", 0.7),
        ("shares.npz", {"demand": np.float32([7, 11, 12]) / 30, "capacity": 1}, None),
        ("single.npz", {"demand": np.float32([0.1, 0.2, 0.4]), "capacity": 0.7}, None),
    ],
)
def test_a_full_load_of_fractions_fits(name, content, capacity):
    if isinstance(content, dict):
        content = content | {"depot": [0, 0], "locs": [[9, 1], [9, 2], [9, 3]]}
    (solution,) = tg.solve(saved(name, content), small_router(), capacity=capacity, symmetries=1)
    assert solution.loads == [capacity or content["capacity"]]


def with_line(line):
    return VRP.replace("NODE_COORD_SECTION", f"{line}\nNODE_COORD_SECTION")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.vrp", VRP.replace("5 7", "5 11"), "customer 4 has a demand of 11, above the capacity"),
        ("a.vrp", VRP.replace("5 7", "5 -1"), "demand of -1, below 0"),
        ("a.vrp", VRP.replace("EOF", "TIME_WINDOW_SECTION\n1 0 9"), "time windows"),
        ("a.vrp", VRP.replace("1\n-1", "1\n6\n-1"), "several depots"),
        ("a.vrp", with_line("DISTANCE : 200"), "limit on a route's DISTANCE"),
        ("a.vrp", with_line("VEHICLES : 2"), "limits on the vehicles"),
        ("a.vrp", with_line("COLOURS : 2"), "would ignore COLOURS"),
        ("a.vrp", VRP.replace("EUC_2D", "EXPLICIT"), "distance matrix"),
        ("a.vrp", VRP.replace("CAPACITY : 10\n", ""), "capacity is missing"),
        ("a.vrp", VRP.replace("DIMENSION : 6", "DIMENSION : 7"), "DIMENSION is 7"),
        ("a.vrp", VRP.replace("5 7\n", "4 7\n"), "every node once"),
        ("a.vrp", VRP.replace("5 77 5", "5 77"), "an id and 2 number"),
        ("a.vrp", VRP[: VRP.index("DEMAND")], "no DEMAND_SECTION"),
        ("a.csv", TABLE.replace("Ely", "depot 2"), "line 7: several depots"),
        ("a.csv", TABLE.replace('"Depot",50,40,0', "A,50,40,2"), "line 2: the depot has no demand"),
        ("a.csv", TABLE.replace("77,5,7", "77,5,"), "line 6: the customer lacks a demand"),
        ("a.csv", TABLE.replace("77,5,7", "77,5,lots"), "line 6: 'lots' is not a number"),
        ("a.csv", TABLE.replace("name", "due time"), "time windows"),
        ("a.csv", TABLE.replace("demand", "floor"), "no column holds demands"),
        ("a.csv", "x,y,demand\n0,0,0", "1 to 2000 customers, not 0"),
        ("a.csv", "x,y,demand\n" + "0,0,0\n" * 2002, "1 to 2000 customers, not 2001"),
        ("a.pkl", [(*RECORD, [0.2] * 5)], "further fields, such as time windows"),
        ("a.npz", FIELDS | {"time_windows": np.ones((5, 2))}, "time windows"),
        ("a.npz", FIELDS | {"distance_limit": 3}, "limits on a route's distance"),
        ("a.npz", FIELDS | {"depot": POINTS[:2]}, "several depots"),
        ("a.npz", FIELDS | {"demand": [0, *DEMANDS]}, r"demands of shape \(6,\)"),
        ("a.npz", FIELDS | {"demand": [np.nan] * 5}, "NaN"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_no_plain_cvrp_is_refused_by_name(tourgrad, name, content, cause):
    capacity = ["--capacity=10"] * name.endswith(".csv")
    with pytest.raises(SystemExit, match=f"{name}: .*{cause}"):
        tourgrad("solve", saved(name, content), *capacity)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.csv"], "capacity is missing: give solve --capacity"),
        (["a.csv", "--capacity=0"], "above 0"),
        (["a.vrp", "--out=a.tour"], "write a .sol file"),
        (["a.vrp", "--start=2"], "serve the TSP"),
        (["a.vrp", "--cost=longest_edge"], "serve the TSP"),
        (["a.vrp", "--columns=x,y"], "no file is one"),
        (["a.vrp", "--reference=overloaded.sol"], "route 1 carries more than the capacity"),
        (["a.vrp", "--checkpoint=tours.ckpt"], "the policy is for the TSP"),
        (["a.csv", "--columns=x,y", "--checkpoint=routes.ckpt"], "the policy is for the CVRP"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(tourgrad, arguments, cause):
    saved("a.vrp", VRP), saved("a.csv", TABLE), saved("overloaded.sol", "Route #1: 1 2 3 4 5")
    save_policy(small_router(), "routes.ckpt"), save_policy(tg.CompactPolicy(8), "tours.ckpt")
    with pytest.raises(SystemExit, match=cause):
        tourgrad("solve", *arguments)


def test_a_solution_is_optimal_here_and_serves_as_a_reference(tourgrad):
    optimum = optimum_of(POINTS, DEMANDS, CAPACITY, rounded=True)
    solve = ["solve", saved("a.vrp", VRP), "--symmetries=2"]
    found = json.loads(tourgrad(*solve, "--json", "--out=b.sol", "--plot=a.png"))
    assert is_feasible(found["routes"], DEMANDS, CAPACITY) and "tour" not in found
    assert found["length"] == optimum == length_of(found["routes"], POINTS, rounded=True)
    assert Path("b.sol").read_text().endswith(f"Cost {optimum}\n")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    for reference in ("b.sol", "solver"):
        assert f"gap 0.00% to {optimum} (best known)" in tourgrad(*solve, "--reference", reference)


def test_a_shorter_solution_beside_the_instance_is_kept(tourgrad):
    solve = ["solve", saved("a.vrp", VRP), "--out=a.sol"]
    tourgrad(*solve), tourgrad(*solve)
    best, poor = Path("a.sol").read_text(), small_router()
    poor.heads.weight.data[0] = 1e3  # closes each route at once
    save_policy(poor, "poor.ckpt")
    with pytest.raises(SystemExit, match="holds a shorter solution"):
        tourgrad(*solve, "--checkpoint=poor.ckpt", "--decode=greedy")
    assert Path("a.sol").read_text() == best


def test_a_tables_routes_keep_its_names_as_text(tourgrad):
    solve = ["solve", saved("a.csv", TABLE), "--capacity=10", "--symmetries=2"]
    assert "load 10 of 10: " in tourgrad(*solve, "--out=routes.csv")
    found = json.loads(tourgrad(*solve, "--json"))
    assert found["length"] == pytest.approx(optimum_of(POINTS, DEMANDS, CAPACITY))
    assert found["route_ids"] == [[NAMES[c] for c in route] for route in found["routes"]]
    rows = list(csv.DictReader(Path("routes.csv").read_text("utf-8-sig").splitlines()))
    assert {row["id"] for row in rows} == {"Zoë", "'=1+1", "007", "B, north", "Ely"}
    for row in rows:
        customer = found["routes"][int(row["route"]) - 1][int(row["position"]) - 1]
        cells = [float(row[name]) for name in ("customer", "demand", "x", "y")]
        assert cells == [customer, DEMANDS[customer - 1], *POINTS[customer]]


def test_a_route_that_is_too_long_for_a_group_is_solved_as_a_tour():
    angles = np.random.default_rng(0).permutation(120) * 2 * np.pi / 120
    points = np.stack([np.cos(angles), np.sin(angles)], 1)
    fields = {"depot": points[0], "locs": points[1:], "demand": [1] * 119, "capacity": 119}
    (solution,) = tg.solve(fields, small_router(), rounds=1)
    assert len(solution.routes) == 1
    assert solution.length == pytest.approx(120 * 2 * np.sin(np.pi / 120))


@pytest.mark.parametrize("decode", [None, "greedy", "sample", "regions"])
def test_one_customer_gets_one_route(decode):
    fields = {"depot": [0, 0], "locs": [[3, 4]], "demand": [2], "capacity": 2}
    (solution,) = tg.solve(fields, decode=decode, rounds=1 if decode == "regions" else None)
    assert (solution.routes, solution.length) == ([[1]], 10)


def test_groups_of_routes_shorten_a_large_instance_and_keep_it_feasible():
    batch = standard_set("val", 90, 1, capacity=30)
    points, demands = batch.coords[0].tolist(), batch.demands[0].tolist()
    fields = {"depot": points[0], "locs": points[1:], "demand": demands, "capacity": 30}
    lengths = []
    for rounds in (1, 3):
        (solution,) = tg.solve(fields, rounds=rounds)
        assert is_feasible(solution.routes, demands, 30)
        assert solution.length == pytest.approx(length_of(solution.routes, points))
        lengths.append(solution.length)
    search = tg.Search("regions", rounds=1)
    (sequence,) = search.best(tg.CVRP(), tg.load_policy(PRETRAINED_CVRP), batch).tolist()
    assert length_of(routes_of(sequence), points) == pytest.approx(lengths[0])
    assert lengths[1] < lengths[0]


@pytest.mark.parametrize(("customers", "published"), [(20, 6.12), (50, 10.38), (100, 15.68)])
def test_the_shipped_solutions_are_feasible_and_about_as_short_as_published(customers, published):
    for split in ("val", "test"):
        sequences, batch = (
            references.shipped_solutions(split, customers),
            standard_set(split, customers, 200),
        )
        solutions, lengths = map(routes_of, sequences.tolist()), []
        for routes, points, demands, capacity in zip(
            solutions, *(x.tolist() for x in batch[:3]), strict=True
        ):
            assert is_feasible(routes, demands, capacity)
            lengths.append(length_of(routes, points))
        assert references.shipped_lengths(split, customers).tolist() == pytest.approx(lengths)
        assert abs(np.mean(lengths) - published) < 3 * np.std(lengths) / 200**0.5


def test_a_file_of_the_standard_set_has_the_gap_that_test_reports(tourgrad):
    coords, demands, *_ = (x.tolist() for x in standard_set("test", 20, 5)[:3])
    records = [(at[0], at[1:], own, 30.0) for at, own in zip(coords, demands, strict=True)]
    solved = tourgrad("solve", saved("test.pkl", records), "--decode=greedy", "--json")
    gap = np.mean([json.loads(line)["gap_percent"] for line in solved.splitlines()])
    test = ["test", "--problem=cvrp", "--ckpt_path=pretrained"]
    for data in ("--data.test_size=5", "--data.test_file=test.pkl"):
        assert f"{gap:.8f}"[:6] in tourgrad(*test, data)


def test_each_published_solution_scores_its_stated_cost(reference_data):
    files = sorted((reference_data / "cvrp").glob("*.vrp"))
    stated = [float(file.with_suffix(".sol").read_text().split()[-1]) for file in files]
    assert len(files) == 7 and [one.best_known for one in read_instances(files)] == stated


def test_the_pretrained_policy_is_small_and_as_good_as_the_manual_says(reference_data):
    solutions = tg.solve(reference_data / "cvrp/uniform50.npz", decode="greedy")
    best = np.load(reference_data / "cvrp/uniform50.npz")["best"]
    gap = 100 * (np.mean([solution.length for solution in solutions] / best) - 1)
    assert gap == pytest.approx(3.97, abs=0.1)
    assert PRETRAINED_CVRP.stat().st_size < 3e6


@pytest.mark.slow
def test_the_default_search_is_within_4_percent_on_the_x_instances(reference_data):
    solutions = tg.solve(sorted((reference_data / "cvrp").glob("*.vrp")))
    for solution in solutions:
        instance = solution.instance
        assert is_feasible(solution.routes, instance.demands.tolist(), instance.capacity)
    assert np.mean([one.length / one.instance.best_known for one in solutions]) < 1.04
