"""Several files at once, the references that come with them, and the outputs."""

import csv
import json
import os
import pickle
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import tourgrad as tg
from tourgrad import output
from tourgrad.formats import instance_files, read_sets
from tourgrad.problems.tsp.optima import cache_optima, shipped_optima
from tourgrad.problems.tsp.references import references, with_references

ORDINARY = ROOT / "tests/data/ordinary"
RECTANGLE = "x,y\n0,0\n3,4\n3,0\n0,4\n"  # 14 around, and 18 in this order


@pytest.fixture
def folder():
    folder = Path("set")
    folder.mkdir()
    (folder / "a10.csv").write_text(RECTANGLE)
    (folder / "a9.csv").write_text("lat,lon\n0,0\n0,90\n90,0\n")
    shutil.copy(ORDINARY / "zero-based-tour-a.tsp", folder / "b.tsp")
    shutil.copy(ORDINARY / "zero-based-tour-a.sol", folder / "b.sol")
    (folder / "optima.txt").write_text("Best lengths\n\nA10 : 12.5 (a bound)\nother : 7\n")
    for name in ("README.txt", ".hidden.csv", "tours.png"):
        (folder / name).write_text("no instance")
    return folder


def test_a_folder_stands_for_its_instances_in_their_order(folder):
    files = [folder / name for name in ("a9.csv", "a10.csv", "b.tsp")]
    assert instance_files(folder) == instance_files([folder, "set/b.tsp"]) == files
    Path("empty").mkdir()
    with pytest.raises(ValueError, match="empty holds no instance files"):
        instance_files("empty")


def test_each_instance_keeps_its_metric_and_finds_its_reference(tourgrad, folder):
    tourgrad("solve", folder, "--out=tours.jsonl", "--plot=tours.svg")
    earth, plane, rounded = map(json.loads, Path("tours.jsonl").read_text().splitlines())
    assert earth["length"] == pytest.approx(1.5 * np.pi * 6371.0088) and "reference" not in earth
    assert (plane["length"], plane["gap_percent"]) == (14, pytest.approx(12))
    assert (rounded["reference"], rounded["reference_kind"]) == (286, "reference tour")
    said = tourgrad("solve", folder, "--out=tours.csv")
    assert f"mean gap {(12 + rounded['gap_percent']) / 2:.2f}% to 1 known optimum and 1 ref" in said
    assert "a9 3 great_circle_km lat, lon" in " ".join(said.split())
    rows = list(csv.DictReader(Path("tours.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["x"], row["latitude"]) for row in (rows[0], rows[3])] == [("", "0.0"), ("0.0", "")]


def test_a_bad_file_costs_no_other_its_result(tourgrad, folder, capsys):
    (folder / "a1.csv").write_text("x,y\n1,oops\n")
    with pytest.raises(SystemExit, match=r"(?s)2 of 5 .*a1.csv: line 2.*gone.tsp: No such file"):
        tourgrad("solve", folder, "--json", "gone.tsp", "--out=tours.jsonl")
    printed = capsys.readouterr().out
    files = [Path(json.loads(line)["file"]).name for line in printed.splitlines()]
    assert files == ["a9.csv", "a10.csv", "b.tsp"] and printed == Path("tours.jsonl").read_text()
    with pytest.raises(ValueError, match=r"(?s)a1.csv.*gone.tsp"):
        tg.read_instances([folder, "gone.tsp"])


def test_a_name_that_two_files_use_is_told_apart():
    for name in "ab":
        Path(f"{name}.csv").write_text("instance,x,y\n0,1,2\n")
    assert [one.name for one in tg.read_instances(["a.csv", "b.csv"])] == ["a.csv:0", "b.csv:0"]


def test_an_option_need_apply_to_only_one_of_several_sets(folder):
    sets = read_sets({"train": "set/b.tsp", "val": "set/a10.csv"}, "y,x", "set/optima.txt")
    found = [(one.columns, one.optimum) for (one,) in sets.values()]
    assert found == [(None, None), (("y", "x"), 12.5)]


def test_options_are_applied_or_refused(tourgrad, folder):
    Path("best.csv").write_text('name;length\n"a10.csv";10,0\n')
    assert "gap 40.00% to 10 " in tourgrad("solve", "set/a10.csv", "--optima=best.csv")
    assert "gap 100.00% to 7 " in tourgrad("solve", "set/a10.csv", "--optimum=7")
    Path("own.tour").write_text("TOUR_SECTION\n1 2 3 4 -1")
    assert "to 18 (reference tour)" in tourgrad("solve", "set/a10.csv", "--reference=own.tour")
    assert "(euclidean) from the columns y, x" in tourgrad("solve", "set/a10.csv", "--columns=2,1")
    for option, cause in [("--optima=best.csv", "names none"), ("--columns=1,2", "no file is one")]:
        with pytest.raises(SystemExit, match=cause):
            tourgrad("solve", "set/b.tsp", option)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.opt.tour", "TYPE : TOUR\nTOUR_SECTION\n1\n3\n2\n4\n-1\nEOF\n"),
        ("a.sol", "4\n0 2\n1 3\n"),
        ("a.sol", "4 4\n0 2 3\n2 1 4\n1 3 3\n3 0 4\n"),
        ("a.tour", "0 2 1 3 0"),
    ],
)
def test_a_tour_beside_a_file_is_its_reference(name, text):
    Path("a.csv").write_text(RECTANGLE)
    Path(name).write_text(text)
    assert tg.read_instances("a.csv")[0].reference_tour.tolist() == [0, 2, 1, 3]


@pytest.mark.parametrize(
    "text",
    [
        "b : 5 (CEIL_2D)\nb : 1234.5 (EUC_2D)\n",
        "# name length\nother 7\nB.tsp   1234.5\n",
        'cities,name,best known\n7,b,"1,234.5"\n9,open,\n',
        "b, 1234.5\n",
        "Länge;Name\n1.234,5;small\n",
    ],
)
def test_a_table_of_optima_as_people_save_it(folder, text):
    (folder / "optima.txt").write_text(text, "utf-8")
    assert tg.read_instances("set/b.tsp")[0].optimum == 1234.5


@pytest.mark.parametrize("text", ["b,7,183\n", "b : 183\nb : 184\n", "b : 0\n", "a : 1\nb : ?\n"])
def test_a_doubtful_table_of_optima_is_refused(folder, text):
    Path("best.txt").write_text(text)
    with pytest.raises(ValueError, match=r"best\.txt: line"):
        tg.read_instances("set/b.tsp", optima="best.txt")


def test_a_stale_tour_or_table_is_reported_and_stops_nothing(tourgrad):
    Path("a.csv").write_text(RECTANGLE)
    Path("a.tour").write_text("TOUR_SECTION\n1 2 3 -1")
    Path("solutions.txt").write_text("to do")
    said = tourgrad("solve", "a.csv", "--out=a.tour")
    assert said.count("Not used as") == 2 and "gap" not in said


def test_a_standard_set_is_recognised_in_any_form():
    coords = np.random.RandomState(1234).uniform(size=(3, 20, 2))
    Path("a.pkl").write_bytes(pickle.dumps(coords.tolist()))
    np.savez("a.npz", locs=coords.astype(np.float32))
    lines = (" ".join(f"{x:.5f}" for x in one.ravel()) + " output\n" for one in coords)
    Path("a.txt").write_text("".join(lines))
    for name in ("a.pkl", "a.npz", "a.txt"):
        (batch,) = with_references(tg.read_instances(name))
        assert batch.optimum.tolist() == shipped_optima("test", 20)[:3].tolist()
    coords[1, 7] += 0.001
    np.save("a.npy", coords)
    assert list(map(bool, references(tg.read_instances("a.npy")))) == [True, False, True]
    assert with_references(tg.read_instances("a.npy"))[0].optimum is None


def test_a_proof_goes_before_a_files_own_tour():
    Path("a.txt").write_text("0 0 3 4 3 0 0 4 output 1 2 3 4 1\n")
    instances = tg.read_instances("a.txt")
    (batch,) = with_references(instances)
    assert batch.optimum.tolist() == [18]
    cache_optima(batch)
    assert references(instances) == [(14, "proved optimum")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["optima", "--count=1", "--out=set/a10.csv"], "must end in .npy"),
        (["optima", "--count=1", "--out=gone/a.npy"], "there is no folder"),
        (["convert", "set/b.tsp", "a.csv"], "must end in .ckpt"),
        (["convert", "set/b.tsp", "gone/a.ckpt"], "there is no folder"),
        (["solve", "set", "--out=set/a10.csv"], "is an input"),
        (["solve", "set", "--out=folder.csv"], "it is a folder"),
        (["solve", "set", "--out=link.csv"], "there is no folder"),
        (["solve", "set/a10.csv", "--out=set/a10.opt.tour"], "is an input"),
    ],
)
def test_outputs_are_checked_before_the_work(tourgrad, folder, arguments, cause):
    Path("folder.csv").mkdir()
    Path("link.csv").symlink_to("gone/a.csv")
    (folder / "a10.opt.tour").write_text("1 3 2 4")
    with pytest.raises(SystemExit, match=cause):
        tourgrad(*arguments)
    assert (folder / "a10.csv").read_text() == RECTANGLE


def test_a_folder_that_cannot_be_written_is_refused(monkeypatch):
    def refuse(*_, **__):  # permissions would not stop a superuser
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(ValueError, match="in its folder: Permission denied"):
        output.check_outputs([Path("a.csv")], [])


def test_an_output_follows_a_link_and_keeps_the_mode():
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    output.write_atomically(Path("link.csv"), b"new")
    assert Path("link.csv").is_symlink() and Path("real.csv").read_text() == "new"
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600


def test_an_output_does_not_replace_a_pipe():
    os.mkfifo("pipe.csv")
    with os.fdopen(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        output.write_atomically(Path("pipe.csv"), b"new")
        assert reader.read() == "new"


def test_names_do_not_steer_the_terminal(tourgrad):
    Path("a.csv").write_text("instance,x,y\n\x1b[2J[red]a,1,2\nb,1,2\n")
    assert " [2J[red]a" in tourgrad("solve", "a.csv")
