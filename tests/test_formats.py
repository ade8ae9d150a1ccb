import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from tourgrad import read_instances
from tourgrad.formats import common

POINTS = [[0.5, 1200.25], [3.0, -4.0], [10.125, 7.0], [2.0, 9.5]]
NODES = "".join(f"{i} {x} {y}\n" for i, (x, y) in enumerate(POINTS, 1))
TSPLIB = (
    f"NAME: t\nTYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{NODES}EOF\n"
)
CSV = "".join(f"{x},{y}\n" for x, y in POINTS)
GERMAN = CSV.replace(",", ";").replace(".", ",")
NAMES = ["Köln", "São Paulo", "Łódź", "Nice"]


def read(content, name="cities.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_instances(name)


def with_first_column(cells, text, delimiter=","):
    return "".join(
        f"{c}{delimiter}{row}\n" for c, row in zip(cells, text.splitlines(), strict=True)
    )


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (TSPLIB, [1, 2, 3, 4]),
        ("\ufeff" + TSPLIB.replace("\n", " \r\n").replace(":", " :").lower(), [1, 2, 3, 4]),
        (
            TSPLIB.replace("EOF", "\n").replace("\n2 3.0", "\n 002\t3e0").replace("TSP", "TSP (x)"),
            [1, 2, 3, 4],
        ),
        (CSV, None),
        (CSV.replace(",", " "), None),
        (CSV.replace(",", ", "), None),
        ("id,x,y\n" + with_first_column([1.0, 2.0, 3.0, 4.0], CSV), [1, 2, 3, 4]),
        (CSV.replace(",", "\t").replace(".", ","), None),
        ("\ufeffMy cities;\r\n;\r\nX;Y\r\n" + GERMAN.replace("\n", "\r\n;\r\n"), None),
        ("sep=;\n" + GERMAN.replace("1200", "1.200"), None),
        ('"0,5","1200,25"\n3,-4\n"10,125",7\n2,"9,5"\n', None),
        ("Y (m),X (m)\n" + "".join(f"{y},{x}\n" for x, y in POINTS), None),
        ("Tour 2024\n\nOrt;x;y\n" + with_first_column(NAMES, GERMAN, ";"), NAMES),
        (with_first_column(NAMES, CSV), NAMES),
        (with_first_column([2, 1, 4, 3], CSV), [2, 1, 4, 3]),
        (",0,1\n" + with_first_column(range(4), CSV), [0, 1, 2, 3]),
        ("ID,x,y\n" + with_first_column(["07", 8, 70, 9], CSV), ["07", "8", "70", "9"]),
        ("region,x,y\n" + with_first_column("aabb", CSV), None),
    ],
)
def test_files_as_people_save_them_give_the_clean_instance(text, ids):
    (instance,) = read(text)
    assert (instance.coords.tolist(), instance.ids) == (POINTS, ids)


def test_latitude_and_longitude_are_on_a_sphere_in_either_order():
    (instance,) = read("Longitude,LAT\n170,-45\n2.35,48.86\n")
    assert (instance.metric, instance.coords[0].tolist()) == ("great_circle_km", [-45, 170])


def test_sets_of_instances_in_every_container():
    sets = np.random.default_rng(0).random((3, 5, 2))
    np.save("a.npy", sets)
    np.savez("a.npz", locs=sets, other=np.zeros(2))
    Path("a.pkl").write_bytes(pickle.dumps(sets.tolist()))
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
        (" \n", "empty"),
        (TSPLIB.replace("EUC_2D", "EXPLICIT"), "line 4: .*EXPLICIT"),
        (TSPLIB.replace("EUC_2D", "EUC_3D"), "EUC_3D"),
        (TSPLIB.replace("TSP", "ATSP"), "ATSP"),
        (TSPLIB.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "FIXED_EDGES"),
        (TSPLIB.replace("-4.0", "nan"), "line 7: .*NaN"),
        (TSPLIB.replace("-4.0", "1 1"), "line 7: 3D"),
        (TSPLIB.replace("N: 4", "N: 5"), "line 3: DIMENSION is 5, but 4"),
        (TSPLIB.replace("N: 4", "N: 5001"), "limit of 5000"),
        (TSPLIB.replace("\n3 ", "\n1 "), "line 8: the id 1 is repeated"),
        (CSV.replace("-4.0", "NaN"), "line 2: .*NaN"),
        (CSV.replace("-4.0", ""), "line 2"),
        (CSV.replace("0.5", "oops"), "line 1"),
        (with_first_column([*NAMES[:3], "Total"], CSV), "line 4: 'Total' looks like no city"),
        ("x,y,z\n1,2,3\n2,3,4\n", "3D"),
        ("0.1,2,3\n0.2,3,4\n", "3D"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2: more cells"),
        ("id,x,y\n" + with_first_column("abca", CSV), "line 5: the id 'a' is repeated"),
        ("x;y\n1.234;5\n17;6\n", "line 2: '1.234' may have decimals or thousands"),
        ("lat,lon\n1,2\n95,3\n", "line 3: no such latitude"),
        (with_first_column([*NAMES[:2], "a", "b"], CSV).encode("cp1252"), "UTF-8"),
        (CSV.encode("utf-16"), "UTF-8"),
        ("1,2\n" * 5001, "limit of 5000"),
        ("0 0 1 1 2 2 output 1 2 2 1\n", "line 1: the tour"),
    ],
)
def test_what_cannot_be_solved_rightly_is_refused_by_name(text, cause):
    with pytest.raises(ValueError, match=f"cities.txt: .*{cause}"):
        read(text)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_no_file_runs_code():
    Path("a.pkl").write_bytes(pickle.dumps([Trap()]))
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", locs=np.array([Trap()]))
    for name in ("a.pkl", "a.npy", "a.npz"):
        with pytest.raises(ValueError, match="plain"):
            read_instances(name)
    assert not Path("sprung").exists()


def test_files_that_unpack_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(common, "MAX_BYTES", 1 << 20)
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6))
    np.savez_compressed("a.npz", locs=np.zeros((1000, 100, 2)))
    Path("a.pkl").write_bytes(pickle.dumps([[[0.0, 0.0]] * 1000] * 1000))
    for path in Path().glob("a.*"):
        with pytest.raises(ValueError, match="limit of 1 MB"):
            read_instances(path)
