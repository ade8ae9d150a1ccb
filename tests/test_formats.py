import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from tourgrad import read_instances
from tourgrad.formats import common, pickles

POINTS = [[0.5, 1200.25], [3.0, -4.0], [10.125, 7.0], [2.0, 9.5]]
NODES = "".join(f"{i} {x} {y}\n" for i, (x, y) in enumerate(POINTS, 1))
TSPLIB = (
    f"NAME: t\nTYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{NODES}EOF\n"
)


def read(content, name="cities.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_instances(name)


@pytest.mark.parametrize(
    "text",
    [
        TSPLIB,
        "\ufeff" + TSPLIB.replace("\n", " \r\n").replace(":", " :").lower(),
        TSPLIB.replace("EOF", "\n").replace("\n2 3.0", "\n 002\t3e0").replace("TSP", "TSP (x)"),
        TSPLIB.replace("-4.0", "-4.0 Le Mans").replace("\n", "\r").encode("utf-16"),
    ],
)
def test_tsplib_as_people_save_it_gives_the_clean_instance(text):
    (instance,) = read(text)
    assert (instance.coords.tolist(), instance.ids) == (POINTS, [1, 2, 3, 4])


def test_sets_of_instances_in_every_container():
    sets = np.random.default_rng(0).random((3, 5, 2))
    np.save("a.npy", sets)
    np.savez("a.npz", locs=sets, other=np.zeros(2))
    Path("a.pkl").write_bytes(pickle.dumps(sets.tolist()))
    for protocol in (0, 2, 4, 5):
        Path(f"a.{protocol}.pkl").write_bytes(pickle.dumps(list(sets), protocol))
    Path("a.fortran.pkl").write_bytes(pickle.dumps(np.asfortranarray(sets.astype(">f8"))))
    Path("a.turned.pkl").write_bytes(pickle.dumps(sets.swapaxes(0, 1).copy().swapaxes(0, 1), 5))
    Path("a.scalars.pkl").write_bytes(pickle.dumps([list(map(tuple, one)) for one in sets]))
    Path("a.tensors.pkl").write_bytes(pickle.dumps(list(torch.tensor(sets))))
    torch.save(torch.tensor(sets, requires_grad=True), "a.pt")
    torch.save(torch.tensor(sets), "a.torch.pkl", _use_new_zipfile_serialization=False)
    torch.save({"coords": sets, "seed": 3}, "a.pth")
    torch.save([{"locs": torch.tensor(one)} for one in sets], "a.data")
    Path("a.NPY.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    lines = (" ".join(map(str, one.ravel())) + " output 1 3 2 4 5 1 \n" for one in sets)
    Path("a.txt").write_text("".join(lines))
    rows = (f"{i},{x},{y}\n" for i, one in enumerate(sets) for x, y in one)
    Path("a.csv").write_text("instance,x,y\n" + "".join(rows))
    for path in Path().glob("a.*"):
        assert np.array_equal([instance.coords for instance in read_instances(path)], sets), path
    assert read_instances("a.txt")[0].reference_tour.tolist() == [0, 2, 1, 3, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TSPLIB.replace("EUC_2D", "EXPLICIT"), "line 4: .*EXPLICIT"),
        (TSPLIB.replace("EUC_2D", "EUC_3D"), "EUC_3D"),
        (TSPLIB.replace("TSP", "ATSP"), "ATSP"),
        (TSPLIB.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n3\n-1"), "two ids of a fixed edge"),
        (TSPLIB.replace("-4.0", "nan"), "line 7: .*NaN"),
        (TSPLIB.replace("-4.0", "1 1"), "line 7: 3D"),
        (TSPLIB.replace("N: 4", "N: 5"), "line 3: DIMENSION is 5, but 4"),
        (TSPLIB.replace("N: 4", "N: 100001"), "limit of 100000"),
        (TSPLIB.replace("\n3 ", "\n1 "), "line 8: the id 1 is repeated"),
        (TSPLIB.replace("EOF", "DEMAND_SECTION\n1 0\n2 4"), "not a plain TSP.*DEMAND_SECTION"),
        (TSPLIB.replace("DIMENSION: 4\n", "").replace("\n3 ", "\nC "), "line 7: expected an id"),
        (TSPLIB * 2, "line 15: a second instance"),
        (TSPLIB.replace("EUC_2D", "GEO"), "line 6: no such latitude"),
        (TSPLIB.replace(NODES, "1 .1 .1\n2 .9 .1\n3 .9 .9\n4 .1 .9\n"), "rounds each edge"),
        ("0 0 1 1 2 2 output 1 2 3 1\n0 0 1 1\n", "line 2: there is no `output`"),
        ("0 0 1 1 2 2 output 1 2 2 1\n", "line 1: the tour"),
    ],
)
def test_what_cannot_be_solved_rightly_is_refused_by_name(text, cause):
    with pytest.raises(ValueError, match=f"cities.txt: .*{cause}"):
        read(text)


TOURS = np.array([[0, 2, 1, 3, 4], [4, 3, 0, 1, 2]])
SETS = np.random.default_rng(1).random((2, 5, 2))


@pytest.mark.parametrize(
    "content",
    [
        {"locs": SETS, "tours": TOURS},
        {"data": SETS.tolist(), "solutions": (TOURS + 1).tolist()},
        (SETS, TOURS, np.array([2.5, 2.6])),
        [(coords, tour, 2.5) for coords, tour in zip(SETS, TOURS, strict=True)],
        [{"locs": coords, "tour": tour} for coords, tour in zip(SETS, TOURS, strict=True)],
    ],
)
def test_a_data_set_keeps_its_tours(content):
    instances = read(pickle.dumps(content), "a.pkl")
    assert np.array_equal([one.coords for one in instances], SETS)
    assert np.array_equal([one.reference_tour for one in instances], TOURS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([([0.5, 0.5], one.tolist(), [1, 9, 2, 2, 4], 30.0) for one in SETS], "not a plain TSP"),
        ((SETS[:, 0], SETS, np.ones((2, 5))), "not a plain TSP"),
        ((SETS[0], np.arange(5) * 2), "not a plain TSP"),
        ({"locs": SETS, "demand": np.ones((2, 5))}, "not a plain TSP.*demand"),
        ({"locs": SETS, "timeWindows": SETS}, "not a plain TSP.*timeWindows"),
        ({"depot_xy": SETS[:, :1], "node_xy": SETS}, "not a plain TSP.*depot_xy"),
        ({"train": SETS, "test": SETS}, "under the key locs, not one of: 'train', 'test'"),
        (np.ones((2, 5, 3)), "3D coordinates and demands"),
        (np.ones((2, 5, 5)), "distance matrix"),
        (SETS > 0.5, "bool"),
    ],
)
def test_a_data_set_of_another_problem_is_refused(content, cause):
    files = [Path("a.pkl"), Path("a.pt")]
    files[0].write_bytes(pickle.dumps(content))
    torch.save(content, files[1])
    if isinstance(content, dict):
        np.savez("a.npz", **content)
        files.append(Path("a.npz"))
    for file in files:
        with pytest.raises(ValueError, match=f"{file}: .*{cause}"):
            read_instances(file)


def test_a_damaged_file_is_refused():
    np.savez("a.npz", locs=SETS)
    np.save("a.npy", SETS)
    torch.save(torch.tensor(SETS), "a.pt")
    Path("a.pkl").write_bytes(pickle.dumps(SETS))
    Path("a.tsp.gz").write_bytes(gzip.compress(TSPLIB.encode()))
    for path in list(Path().glob("a.*")):
        with pytest.raises(ValueError, match=path.name):
            read(path.read_bytes()[:-30], path.name)
    with pytest.raises(ValueError, match="more follows the first pickle"):
        read(pickle.dumps(SETS[0]) + pickle.dumps(SETS[1]), "a.pkl")


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


class TrapInStorage:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Trap()),)


def test_no_file_runs_code():
    Path("a.pkl").write_bytes(pickle.dumps([Trap()]))
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", locs=np.array([Trap()]))
    torch.save({"locs": Trap()}, "a.pt")
    Path("b.pkl").write_bytes(pickle.dumps(np.array([Trap()])))
    Path("c.pkl").write_bytes(pickle.dumps(TrapInStorage()))
    torch.save({"locs": Trap()}, "b.pt", _use_new_zipfile_serialization=False)
    for name in ("a.pkl", "b.pkl", "c.pkl", "a.npy", "a.npz", "a.pt", "b.pt"):
        with pytest.raises(ValueError, match="plain"):
            read_instances(name)
    assert not Path("sprung").exists()


def test_torchs_legacy_format_keeps_views_and_types_and_must_be_whole():
    base = torch.arange(24.0).view(2, 3, 4)
    saved = [base, base[1, :, 1:3].T, base.half(), base.long(), base > 3, base[:0]]
    torch.save(saved, "a.pt", _use_new_zipfile_serialization=False)
    data = Path("a.pt").read_bytes()
    torch.testing.assert_close(pickles.load(data), saved, atol=0, rtol=0)
    with pytest.raises(ValueError, match="damaged"):
        pickles.load(data[:-9])


def test_files_that_unpack_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(common, "MAX_BYTES", 1 << 20)
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6))
    np.savez_compressed("a.npz", locs=np.zeros((1000, 100, 2)))
    Path("a.pkl").write_bytes(pickle.dumps([[[0.0, 0.0]] * 1000] * 1000))
    torch.save(torch.zeros(2).expand(10**9, 100, 2), "a.pt")
    for path in Path().glob("a.*"):
        with pytest.raises(ValueError, match="limit of 1 MB"):
            read_instances(path)
