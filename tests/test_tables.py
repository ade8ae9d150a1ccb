"""Tables as people save them: read rightly, or refused with the cause."""

import csv
import io
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

from tourgrad import read_instances

ORDINARY = ROOT / "tests/data/ordinary"
EXPECTED = json.loads((ORDINARY / "expected.json").read_text("utf-8"))
CAUSES = {
    "blank-first-a.csv": "line 2: the city lacks a coordinate",
    "degenerate-metric-a.tsp": "EUC_2D rounds each edge",
    "edge-list-a.tsv": "list of edges",
    "geonames-a.txt": "more than a label and two numbers.*--columns",
    "json-lines-a.geojsonl": "map format",
    "map-format-a.gpx": "map format",
    "matrix-csv-a.csv": "distance matrix",
    "open-quote-a.csv": "line 4: a quote opens",
    "pandas-a.csv": "line 1: 0,1 may be a header",
    "row-per-instance-a.txt": "lists in brackets",
    "short-count-a.txt": "the count is 9, but 6 cities",
    "size-line-a.txt": "line 1: 500,450 may be .* a size",
    "tsplib-dialect-a.tsp": "line 6: .*further numbers",
}
SETTLED = {"geonames-a.txt": "lat=5,lon=6", "pandas-a.csv": "0,1", "size-line-a.txt": "500,450"}

POINTS = [[0.5, 1200.25], [3.0, -4.0], [10.125, 7.0], [2.0, 9.5]]
CSV = "".join(f"{x},{y}\n" for x, y in POINTS)
SPACED = CSV.replace(",", " ")
GERMAN = CSV.replace(",", ";").replace(".", ",")
NAMES = ["Köln", "São Paulo", "Šibenik", "Nice"]
PLACES = "48.86,2.35\n-45.5,170.25\n"


def read(content, columns=None):
    Path("cities.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_instances("cities.txt", columns)


def before(cells, text, delimiter=","):
    rows = zip(cells, text.splitlines(), strict=True)
    return "".join(f"{cell}{delimiter}{row}\n" for cell, row in rows)


def after(text, cells, delimiter=","):
    rows = zip(text.splitlines(), cells, strict=True)
    return "".join(f"{row}{delimiter}{cell}\n" for row, cell in rows)


def shortest(instance):
    """By enumeration, and on the Earth by the haversine formula."""
    orders = [(0, *rest) for rest in itertools.permutations(range(1, len(instance.coords)))]
    a = instance.coords[np.array(orders)]
    b = np.roll(a, 1, axis=1)
    if instance.metric == "euclidean":
        return np.linalg.norm(a - b, axis=-1).sum(1).min()
    a, b = np.radians(a), np.radians(b)
    halves = np.sin((a - b) / 2) ** 2
    haversine = halves[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * halves[..., 1]
    return (2 * 6371.0088 * np.arcsin(np.sqrt(haversine))).sum(1).min()


@pytest.mark.parametrize("name", EXPECTED)
def test_an_ordinary_file_has_its_right_outcome(name):
    right = EXPECTED[name]
    if name in CAUSES:
        assert "refuse" in right["right"]
        with pytest.raises(ValueError, match=f"{name}: .*{CAUSES[name]}"):
            read_instances(ORDINARY / name)
    if name in SETTLED or name not in CAUSES:
        instances = read_instances(ORDINARY / name, SETTLED.get(name))
        assert {(len(i.coords), i.metric) for i in instances} == {
            (right["cities"], right["metric"])
        }
        assert list(map(shortest, instances)) == pytest.approx(right["optima"], abs=1e-6)
        assert "first" not in right or instances[0].ids[0] == right["first"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (CSV, None),
        (SPACED, None),
        (CSV.replace(",", ", "), None),
        (CSV.replace("\n", "\r"), None),
        (CSV.replace(",", "\t").replace(".", ","), None),
        (CSV.replace(",", "\t\t"), None),
        (SPACED.replace(".", ","), None),
        ("4\n" + SPACED + "EOF\n", None),
        ("A long list\n# made, by hand\n" + CSV + "#done\n", None),
        ("\ufeffMy cities;\r\n;\r\nX;Y\r\n" + GERMAN.replace("\n", "\r\n;\r\n"), None),
        ("sep=;\n" + GERMAN.replace("1200", "1.200"), None),
        (GERMAN.replace("1200", "1\xa0200").replace("-", "\N{MINUS SIGN}"), None),
        ('"0,5","1200,25"\n3,-4\n"10,125",7\n2,"9,5"\n', None),
        ("Y (m),X (m)\n" + "".join(f"{y},{x}\n" for x, y in POINTS), None),
        ("The x and y of my stops\nx y\n" + SPACED, None),
        ("# x,y\n" + CSV, None),
        ("posX,posY,size\n" + after(CSV, "1234"), None),
        ("x,y,x_error,z_score\n" + after(CSV, ["1,2"] * 4), None),
        ("x,y,note\n" + after(CSV, ['"Main St 1,\n12345 Town"', "", '5" nails', ""]), None),
        ("x,y,,\n" + CSV, None),
        (before([","] * 4, CSV), None),
        ("name, x, y\n" + before(NAMES, CSV).replace(",", ", "), NAMES),
        ("My cities,,\n,,\n" + before(NAMES, CSV), NAMES),
        (before(["<b>a</b>", *"bcd"], CSV), ["<b>a</b>", *"bcd"]),
        ("Tour 2024\n\nOrt;x;y\n" + before(NAMES, GERMAN, ";"), NAMES),
        (before(NAMES, CSV), NAMES),
        (before(NAMES, CSV).encode("cp1252"), NAMES),
        (before(NAMES, CSV).encode("utf-16"), NAMES),
        (before(["#1", "#2", "#N/A", "Nan"], CSV), ["#1", "#2", "#N/A", "Nan"]),
        (before([2, 1, 4, 3], CSV), [2, 1, 4, 3]),
        (before([f"{i:.18e}" for i in range(4)], SPACED, " "), None),
        (",0,1\n" + before(range(4), CSV), [0, 1, 2, 3]),
        ("# x y\n" + before(range(4), SPACED, " "), [0, 1, 2, 3]),
        ('"x" "y"\n' + before([f'"{name}"' for name in NAMES], SPACED, " "), NAMES),
        (
            '"id" "x" "y"\n' + before(['"7" 1', '"5" 2', '"9" 3', '"2" 4'], SPACED, " "),
            [1, 2, 3, 4],
        ),
        ("  x y\n" + before(range(4), SPACED, " "), [0, 1, 2, 3]),
        ("id,x,y\n" + before([1.0, 2.0, 3.0, 4.0], CSV), [1, 2, 3, 4]),
        ("ID,x,y\n" + before(["07", 8, 70, 9], CSV), ["07", "8", "70", "9"]),
        ("id,x,y\n" + before("abca", CSV), None),
        ("id,name,x,y\n" + before([1, "", 3, 4], before(NAMES, CSV)), NAMES),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_instance(text, ids):
    (instance,) = read(text)
    assert (instance.coords.tolist(), instance.metric, instance.ids) == (POINTS, "euclidean", ids)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Longitude,LAT\n2.35,48.86\n170.25,-45.5\n", None),
        ("stop_lat,stop_lon\n" + PLACES, None),
        ("GPSLatitude,GPSLongitude\n" + PLACES.replace(",", "°,").replace("\n", "°\n"), None),
        ("Y (latitude),X (longitude)\n" + PLACES, None),
        ("x,y,Breite,Länge\n" + before(["1,2", "3,4"], PLACES), None),
        ("# lat lon\n" + PLACES.replace(",", " "), None),
        ("Long name,lat,lng\n" + before(["Long Lane", "Lat Phrao"], PLACES), None),
        ("lat1,lon1,lat2,lon2\n" + before(["1,2", "3,4"], PLACES), "LON2, lat2"),
        ("lat1,lon1,lat2,lon2\n" + before(["1,2", "3,4"], PLACES), (3, 4)),
        ("Breedte,Lengte\n" + PLACES, "lon=Lengte,lat=Breedte"),
        (after(PLACES, ["020 7946 0151"] * 2), ["lat=1", "lon=2"]),
    ],
)
def test_latitude_and_longitude_are_on_the_earth(text, columns):
    (instance,) = read(text, columns)
    assert instance.metric == "great_circle_km"
    assert instance.coords.tolist() == [[48.86, 2.35], [-45.5, 170.25]]


@pytest.mark.parametrize(
    ("text", "cause", "columns"),
    [
        ("a,b\n" + CSV, r"header \('a', 'b'\) names no x and y", "a,b"),
        ("shop,sales,staff\n" + before("abcd", CSV), "names no x and y", (2, 3)),
        ("x,y,z\n" + after(CSV, "1234"), "3D", "x,y"),
        ("POINT_X,POINT_Y,POINT_Z\n" + after(CSV, "1234"), "3D", "1,2"),
        (after(CSV, "1234"), "3D", "1,2"),
        (before([10, 20, 30, 40], CSV), "does not count the rows", "2,3"),
        ("x,y,Demand (kg)\n" + after(CSV, "1234"), "not a plain TSP.*Demand", "x,y"),
        ("x,y,readyTime\n" + after(CSV, "1234"), "not a plain TSP", "x,y"),
        ("x1,y1,x2,y2\n" + before(["1,2"] * 4, CSV), "any of 'x1', 'y1', 'x2', 'y2'", "x2,y2"),
        ("x (deg),y (deg)\n" + CSV, "speaks of angles", "x=1,y=2"),
        ("lat,lon\n" + CSV, "line 2: no such latitude", "x=lat,y=lon"),
        ("0,1\n" + CSV, "may be a header", "0,1"),
        ("4 2\n" + SPACED, "a count", "4,2"),
        ("2000 2000\n" + SPACED, "a size", "2000,2000"),
        ('"V1" "V2"\n' + before(['"a"', '"b"', '"c"', '"d"'], SPACED, " "), "names no x", "V1,V2"),
    ],
)
def test_columns_settle_an_ambiguous_table(text, cause, columns):
    with pytest.raises(ValueError, match=cause):
        read(text)
    (instance,) = read(text, columns)
    assert (instance.coords.tolist(), instance.metric) == (POINTS, "euclidean")


def test_numbers_that_all_may_have_thousands_are_read_with_a_warning(caplog):
    assert read("x;y\n1.234;567.890\n")[0].coords.tolist() == [[1.234, 567.89]]
    assert "line 2: '1.234' may have decimals or thousands" in caplog.text


def test_a_comment_that_may_be_a_city_is_dropped_with_a_warning(caplog):
    assert read("name,x,y\n# 4 Elm St,1,2\nb,3,4\n")[0].ids == ["b"]
    assert "line 2: '# 4 Elm St' is read as a comment" in caplog.text


def test_a_round_first_city_stays_a_city():
    assert len(read("0,0\n" + CSV)[0].coords) == len(read("0,1\n" + CSV, "1,2")[0].coords) == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("Dear all,\nhere are my cities.\n", "no row holds two coordinates"),
        ("x,y\n", "no row holds two coordinates"),
        (CSV.replace("-4.0", "NaN"), "line 2: .*NaN"),
        ("1,2\nNaN,3\n", "line 2: .*NaN, infinite"),
        (CSV.replace("-4.0", ""), "line 2: the city lacks"),
        (CSV.replace("0.5", "oops"), "line 1: 'oops'"),
        (CSV.replace("3.0,-4.0", "#N/A,#N/A"), "line 2: '#N/A'"),
        (CSV.replace("7.0", "7_0"), "line 3: '7_0'"),
        (CSV.replace("9.5", "9.5,1"), "line 4: more cells"),
        (GERMAN.replace("9,5", "9.5"), "line 4: '9.5' does not use"),
        ("Depot,,\n" + before(NAMES, CSV), "'Depot' is a title, or a city"),
        ("0,1\n35,4\n5,6\n", "line 1: 0,1 may be a header"),
        ("0,1,2\n" + before(NAMES, CSV), "line 1: 0,1,2 may be a header"),
        ("6\nx y\n" + SPACED, "the count is 6, but 4"),
        ("Alder\t7946 0151\nBirch\t7946 0252\n", "no row holds two coordinates"),
        ("Alder;020 7946 0151\nBirch;020 7946 0252\n", "no row holds two coordinates"),
        ("lat,NS,lon\n48,N,2\n45,S,170\n", "column 2 gives hemispheres"),
        ("0\n36 0\n44 65 0\n55 74 15 0\n", "distance matrix"),
        ("New York 1 2\nBoston 3 4\n", "line 1 .*more than a label"),
        ("name x y size\na 1 2 3\n4 5 6\n", "line 3: fewer cells"),
        (before([*NAMES[:3], "Total"], CSV), "line 4: 'Total' looks like no city"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2: more cells"),
        ("id,x,y\n1,5,2,5\n2,5,4,5\n", "line 2: more cells"),
        ("5,6\nx,y\n" + CSV, "line 1: a city stands above the header"),
        ("x,y,note\n" + after(CSV, ['"a', "b", 'c"', "d"]), "line 2: a quote opens"),
        ("x;y\n1.234;5\n17;6\n", "line 2: '1.234' may have decimals or thousands"),
        ("lat,lon\n48°12',16°22'\n47°4',15°26'\n", "line 2: .* is in degrees"),
        ("lat,lon\n48.2 N,16.4 E\n", "line 2: '48.2 N' is in degrees"),
        (PLACES.replace(",", "°,"), "is in degrees"),
        ("lat_rad,lon_rad\n0.8,0.1\n", "speaks of angles"),
        ("# lat lon\n" + PLACES, "speaks of angles"),
        (
            "instance,x,y\n" + before(["a", "", "b", ""], CSV),
            "line 3: the instance column is blank",
        ),
        (",a,b,c\na,0,1,2\nb,1,0,3\nc,2,3,0\n", "distance matrix"),
        (",0,1,2\n0,0,1.5,2\n1,1.5,0,3\n2,2,3,0\n", "distance matrix"),
        ("4\n0 1 2 3\n1 0 4 5\n2 4 0 6\n3 5 6 0\n", "distance matrix"),
        ("from,to,km\nA,B,1\nB,C,2\nC,A,3\n", "list of edges"),
        ("A B 1\nA C 2\nA D 3\nB C 3\nB D 3\nC D 1\n", "list of edges"),
        ("0 1 7.5\n0 2 3.5\n1 2 4.5\n", "list of edges"),
        ('{"type": "FeatureCollection",\n"bbox": [1, 2, 3, 4]}', "map formats"),
        pytest.param("1,2\n" * 120_000, "120000 cities are more than the limit", id="too many"),
        pytest.param("instance,x,y\n" + "a,1,2\n" * 100_001, "'a': 100001 cities", id="in one"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_cannot_be_solved_rightly_is_refused_by_name(text, cause):
    with pytest.raises(ValueError, match=f"cities.txt: .*{cause}"):
        read(text)


@pytest.mark.parametrize("columns", ["x", "x,y,x", "x,x", "lat=x,y", "a=x,b=y", "x,w", "1,3", ""])
def test_columns_that_cannot_be_applied_are_refused(columns):
    with pytest.raises(ValueError, match=r"columns must be two|no columns .* among: 'x', 'y'"):
        read("x,y\n" + CSV, columns)


def test_a_long_table_keeps_every_row_and_counts_its_lines():
    points = np.random.default_rng(0).random((9000, 2))
    text = io.StringIO()
    rows = ([f"set {i % 3}", f"two\nlines {i}", *point] for i, point in enumerate(points.tolist()))
    csv.writer(text).writerows([["Instance ID", "name", "x", "y"], *rows])
    for i, instance in enumerate(read(text.getvalue())):
        assert instance.name == f"set {i}" and np.array_equal(instance.coords, points[i::3])
        assert instance.ids[-1] == f"two\nlines {8997 + i}"
    with pytest.raises(ValueError, match="line 18002: 'oops'"):
        read(text.getvalue() + "set 0,last,1,oops\n")


@pytest.mark.parametrize("first", ["n0,,", "n0,NA,NA", "n0,#N/A,-"])
def test_a_first_city_without_coordinates_is_not_dropped_when_columns_are_chosen(first):
    Path("cities.csv").write_text(f"{first}\nn1,3.25,7.5\nn2,9.5,1.25\nn3,4.5,4.75\n")
    with pytest.raises(ValueError, match=r"line 1: .*no coordinates"):
        read_instances("cities.csv", "2,3")
