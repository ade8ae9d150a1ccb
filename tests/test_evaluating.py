"""`test`, `validate` and `predict` with a search, and a fit that is validated by one."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    KNAPSACK,
    all_tours,
    assert_same_weights,
    curve,
    data,
    load,
    numpy_length,
    small,
    trainer,
)
from scipy import stats

import tourgrad as tg
from tourgrad.policies.saving import save_policy

SAMPLE = ["--decode=sample", "--width=3", "--symmetries=2"]


@pytest.fixture
def printed(tourgrad):
    """The JSON lines of a command."""
    return lambda *arguments: [
        json.loads(line) for line in tourgrad(*arguments).splitlines() if line.startswith("{")
    ]


def test_test_reports_the_gap_with_its_standard_error_and_the_budget(tourgrad, printed):
    coords = np.random.default_rng(0).random((9, 7, 2))
    optima = numpy_length(coords, all_tours(7)[None].numpy()).min(1)
    np.save("set.npy", coords)
    save_policy(small(tg.AttentionModel), "fresh.ckpt")
    run = ["--ckpt_path=fresh.ckpt", "--data.test_file=set.npy", "--data.compute_optima=true"]
    (found,) = printed("test", *run, "--width=2", "--symmetries=3", "--json")
    lengths = np.array([one.length for one in tg.solve(coords, "fresh.ckpt", "beam", 2, 3)])
    gaps = 100 * (lengths / optima - 1)
    assert gaps.std() > 1 and 0 < found.pop("seconds") < 60
    assert found == pytest.approx(
        {
            "instances": 9,
            "cost": lengths.mean(),
            "cost_standard_error": stats.sem(lengths),
            "gap_percent": gaps.mean(),
            "gap_standard_error": stats.sem(gaps),
            "tours_per_instance": 6,
            "decode": "beam",
        }
    )
    said = tourgrad("test", *run, "--width=2", "--symmetries=3")
    assert f"gap {gaps.mean():.3f} ± {stats.sem(gaps):.3f}%" in said and "6 tours" in said


def test_a_fit_is_validated_by_its_search_which_leaves_its_training_alone(fit, printed):
    fit("--run_dir=greedy")
    fit(*SAMPLE)
    assert_same_weights("greedy/checkpoints/last.ckpt", "run/checkpoints/last.ckpt")
    best, by_greedy = (min(x for _, x in curve(run, "val/cost")) for run in ("run", "greedy"))
    (again,) = printed("validate", "--run_dir=run", "--json")
    assert (again["cost"], again["tours_per_instance"]) == (pytest.approx(best), 6)
    assert best != pytest.approx(by_greedy) and again["gap_percent"] is None
    (other,) = printed("validate", "--run_dir=run", "--json", "--decode=greedy")
    assert other["tours_per_instance"] == 1
    with pytest.raises(SystemExit, match="width: 3 -> 4"):
        fit(*SAMPLE, "--width=4")


def test_a_best_checkpoint_of_another_search_is_set_aside():
    for steps, search in [(4, tg.Search("beam", 50, 1)), (8, tg.Search("greedy"))]:
        module = tg.TSPModule(small())
        module.search = search
        run = trainer(tg.LeaveOneOut(2), tg.Checkpointer("."), max_steps=steps)
        run.fit(module, data(), ckpt_path="last.ckpt" if steps == 8 else None)
    assert (load("best-v1.ckpt")["global_step"], load("best.ckpt")["global_step"]) == (4, 8)


def test_predict_prints_what_solve_does(printed):
    np.save("set.npy", np.random.default_rng(0).random((3, 9, 2)))
    search = ["--decode=beam", "--width=4", "--symmetries=2"]
    found = printed("predict", "--ckpt_path=pretrained", "--data.predict_file=set.npy", *search)
    solved = tg.solve("set.npy", decode="beam", width=4, symmetries=2)
    assert [(x["tour"], x["length"]) for x in found] == [(x.tour, x.length) for x in solved]


def test_a_wide_enough_search_solves_an_own_problem_in_test_and_predict(tourgrad, printed):
    tourgrad("fit", *KNAPSACK, "--data.test_size=5", "--trainer.max_steps=1", "--run_dir=run")
    run = ["--config=run/config.yaml", "--width=64"]
    (tested,), predicted = printed("test", *run, "--json"), printed("predict", *run)
    assert (tested["gap_percent"], tested["tours_per_instance"]) == pytest.approx((0, 64), abs=1e-4)
    assert [len(one["sequence"]) for one in predicted] == [6] * 5
    assert np.mean([one["cost"] for one in predicted]) == pytest.approx(tested["cost"])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["test", "predict"])
def test_two_ranks_print_what_one_does(tourgrad, printed, command):
    tourgrad("fit", *KNAPSACK, "--data.test_size=251", "--trainer.max_steps=1", "--run_dir=run")
    arguments = [command, "--config=run/config.yaml", "--width=2", "--json"]
    process = [sys.executable, "-m", "tourgrad", *arguments, "--trainer.devices=2"]
    lines = subprocess.check_output(process, text=True, timeout=300).splitlines()
    for shared, alone in zip(map(json.loads, lines), printed(*arguments), strict=True):
        assert shared.pop("sequence", None) == alone.pop("sequence", None)
        assert shared | {"seconds": 0} == pytest.approx(alone | {"seconds": 0})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("test --ckpt_path=pretrained --decode=greedy --width=2", "another decode"),
        ("test --ckpt_path=pretrained --width=0", "at least 1"),
        ("test --ckpt_path=pretrained --trainer.limit_test_batches=0", "no batch"),
        ("predict --ckpt_path=pretrained", "data.predict_file"),
        ("predict --ckpt_path=pretrained --data.test_file=x.npy", "reads --data.predict_file"),
        ("fit --json", "json"),
        (f"fit {' '.join(KNAPSACK)} --symmetries=2", "no symmetric"),
    ],
)
def test_what_cannot_be_applied_is_refused(tourgrad, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        tourgrad(*arguments.split())
