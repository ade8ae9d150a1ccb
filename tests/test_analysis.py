import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, TINY_RUN, curve, objective, small
from scipy import stats

import tourgrad as tg
from tourgrad.analysis.figures import draw_curves
from tourgrad.analysis.gradients import measure
from tourgrad.analysis.logs import COST, GAP, Run
from tourgrad.analysis.plan import Plan
from tourgrad.analysis.runner import own_share
from tourgrad.analysis.study import DEFAULT_STUDY, Study, run_path
from tourgrad.analysis.summary import Summary
from tourgrad.cli.compare import _prepare
from tourgrad.problems.tsp.costs import Cost
from tourgrad.problems.tsp.instances import Batch
from tourgrad.runs.settings import Length


def test_a_study_holds_the_budget_survives_a_failed_arm_and_rebuilds_from_logs(tourgrad):
    study = {
        "settings": dict(option[2:].split("=") for option in TINY_RUN) | {"data.num_cities": 20},
        "seeds": [4],
        "budget": {"tours": 16},
        "target_gap": 500,
        "arms": {
            "=four": {"estimator.k": 4, "estimator": "UnorderedSet", "model.learning_rate": 0.003},
            "fails": {"model.cost": "helpers.nan_cost"},
            "refused": {"estimator.k": 3},
            "one": {"estimator": "BatchBaseline"},
        },
    }
    Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    with pytest.raises(SystemExit, match=r"(?s)refused: .*no multiple of 3.*fails, seed 4: .*NaN"):
        tourgrad("compare", "--config=study.yaml", "--out=out")
    four, one = (
        yaml.safe_load(Path("out", arm, "seed 4/config.yaml").read_text())
        for arm in ("=four", "one")
    )
    assert (four["data"]["batch_size"], four["model"]["learning_rate"]) == (4, 0.003)
    assert (one["data"]["batch_size"], one["model"]["learning_rate"]) == (16, 0.01)
    written = Path("out/summary.csv").read_text()
    rows = list(csv.DictReader(written.splitlines()))
    assert {(row["arm"], row["ci95"]) for row in rows} == {("'=four", ""), ("one", "")}
    for path in [*Path("out").rglob("*.ckpt"), Path("out/summary.csv")]:
        path.unlink()
    assert "no interval" in tourgrad("compare", "--report", "--out=out")
    assert Path("out/summary.csv").read_text() == written


def write_study(arms, seeds=(4,), **settings):
    shared = dict(option[2:].split("=") for option in TINY_RUN) | settings
    head = yaml.safe_dump({"settings": shared, "seeds": list(seeds), "budget": {"instances": 4}})
    Path("study.yaml").write_text(f"{head}arms: {arms}")


def reported():
    rows = csv.DictReader(Path("out/summary.csv").read_text().splitlines())
    return {row["arm"]: (row["k"], row["seeds"]) for row in rows}


@pytest.fixture
def _fits_in_this_process(monkeypatch, tourgrad):
    """Starting a process takes far longer than one of these fits."""

    def run_jobs(jobs, *_):
        for job in jobs:
            tourgrad("fit", *job.arguments, f"--run_dir={job.directory}")
        return []

    monkeypatch.setattr("tourgrad.analysis.runner.run_jobs", run_jobs)


@pytest.mark.usefixtures("_fits_in_this_process")
def test_a_grid_is_trained_and_reported_in_each_format_with_its_names_as_text(tourgrad):
    name = r"[a]_1--b & 5% $\x^2$"
    write_study(f"{{'{name}': {{estimator.k: 2, grid: {{model.learning_rate: [0.010, 1e-3]}}}}}}")
    tourgrad("compare", "--config=study.yaml", "--out=out")
    points = Path("out/curves.csv").read_text().splitlines()
    assert points[0] == "arm,seed,steps,instances,tours,seconds,cost"
    rows = list(csv.reader(points[1:], quoting=csv.QUOTE_NONNUMERIC))
    for typed in ("0.010", "1e-3"):
        arm = f"{name} learning_rate={typed}"
        run = Path("out", run_path(arm, 4))
        config = yaml.safe_load((run / "config.yaml").read_text())
        assert config["model"]["learning_rate"] == float(typed)
        expected = [[4, step, 4 * step, 8 * step, cost] for step, cost in curve(run, "val/cost")]
        assert [[*row[1:5], row[6]] for row in rows if row[0] == arm] == expected
    escaped = r"{}[a]\_1-{}-b \& 5\% \$\textbackslash{}x\textasciicircum{}2\$ learning\_rate=1e-3"
    assert f"\n{escaped} & 1 & " in Path("out/summary.tex").read_text()
    pdf = Path("out/curves.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_a_studys_grid_crosses_each_arm_and_an_arms_own_grid_comes_first():
    text = "budget: {tours: 8}\ngrid: {estimator.k: [2, 4], data.num_cities: [[5, 9]]}\n"
    Path("bare.yaml").write_text(text)
    assert list(Study.read(Path("bare.yaml")).arms) == [f"k={k} num_cities=[5, 9]" for k in (2, 4)]
    Path("study.yaml").write_text(text + "arms: {a: {}, b: {grid: {estimator.k: [8]}}}")
    study = Study.read(Path("study.yaml"))
    assert [arm[:5] for arm in study.arms] == ["a k=2", "a k=4", "b k=8"]
    assert study.arguments("b k=8 num_cities=[5, 9]")[-2:] == [
        "--estimator.k=8",
        "--data.num_cities=[5, 9]",
    ]


def test_axes_have_plain_numbers():
    curves = {axis: np.array([1e6, 4e6]) for axis in ("steps", "instances", "tours")}
    curves |= {"seconds": np.array([0.25, 1.0]), COST: np.array([1e7 + 1, 1e7])}
    grid = draw_curves(Summary([Run("a", 0, "PPO", 4, True, curves)])).axes
    assert "0.5" in [label.get_text() for label in grid[-1].get_xticklabels()]
    assert "2,000,000" in [label.get_text() for label in grid[0].get_xticklabels()]
    assert "10,000,001" in [label.get_text() for label in grid[0].get_yticklabels()]


@pytest.mark.parametrize("gaps", [(1.8, 0.6), (0.29, 0.26), (9, 0.8), (400, 0.1)])
def test_any_range_of_gaps_can_be_read_off_its_axis(gaps):
    curves = {axis: np.array([1.0, 2.0]) for axis in ("steps", "instances", "tours", "seconds")}
    curves |= dict.fromkeys((COST, GAP), np.array(gaps))
    axes = draw_curves(Summary([Run("a", 0, "PPO", 4, True, curves)])).axes[0]
    low, high = axes.get_ylim()
    assert sum(low <= tick <= high for tick in axes.get_yticks()) >= 3


def test_runs_of_one_validation_get_a_few_ticks():
    axes = ("steps", "instances", "tours", "seconds", COST)
    runs = [
        Run("a", seed, "PPO", 4, True, dict.fromkeys(axes, np.array([end])))
        for seed, end in enumerate([15_500.0, 48_000.0])
    ]
    assert len(draw_curves(Summary(runs)).axes[0].get_xticks()) <= 6


@pytest.mark.usefixtures("_fits_in_this_process")
def test_a_report_is_of_the_study_as_it_now_stands_with_its_names_as_typed(tourgrad, monkeypatch):
    monkeypatch.setattr("tourgrad.analysis.report.save_figure", lambda *_: None)  # slow
    compare = ["compare", "--config=study.yaml", "--out=out"]
    arms = "0.10: {estimator: UnorderedSet}, '_a/b: $x$': {}"
    write_study(f"{{{arms}, no: {{}}}}", [4, 5], **{"estimator.k": 3})
    tourgrad(*compare)
    assert reported() == dict.fromkeys(["0.10", "_a/b: $x$", "no"], ("3", "2"))
    summary = Summary(Plan.read(Path("out")).runs(Path("out"))[0])
    texts = draw_curves(summary).axes[0].get_legend().get_texts()
    assert {text.get_text() for text in texts if not text.get_parse_math()} == set(reported())

    write_study(f"{{{arms}}}", [5], **{"estimator.k": 3, "trainer.max_steps": 12})
    tourgrad(*compare)
    tourgrad("compare", "--report", "--out=out")
    assert reported() == dict.fromkeys(["0.10", "_a/b: $x$"], ("3", "1"))

    write_study(f"{{{arms}}}", [4, 5], **{"estimator.k": 3, "trainer.max_steps": 12})
    assert "(seed 4) was trained with the length 10 steps, not 12" in tourgrad(*compare, "--report")
    assert reported() == dict.fromkeys(["0.10", "_a/b: $x$"], ("3", "1"))
    Path("out/report.yaml").write_text("target_gap: null")  # as release 0.1.0 wrote it
    tourgrad("compare", "--report", "--out=out")
    assert (reported()["0.10"], reported()["no"]) == (("3", "1"), ("3", "2"))


def test_a_studys_fits_save_and_stop_when_it_is_killed():
    write_study("{a: {}}", **{"trainer.max_steps": 10**6, "data.steps_per_epoch": 20})
    run = Path("out/a/seed 4")
    study = subprocess.Popen(
        [sys.executable, "-m", "tourgrad", "compare", "--config=study.yaml", "--out=out"]
    )
    while study.poll() is None and not (run / "checkpoints/last.ckpt").exists():
        time.sleep(0.05)
    study.kill()
    study.wait()
    with filelock.FileLock(run / ".lock", timeout=60):  # the fit holds it for as long as it trains
        assert "Stopped and saved" in (run / "fit.log").read_text()


def test_the_summarys_statistics():
    def run(arm, seed, gap, finished=True):
        steps = np.array([10.0, 20.0])
        curves = {
            GAP: np.array([2 * gap, gap]),
            "steps": steps,
            "instances": 4 * steps,
            "seconds": steps,
        }
        return Run(arm, seed, "LeaveOneOut", 4, finished, curves)

    good, bad = [1.0, 1.4, 0.9], [1.5, 2.1, 1.2]
    runs = [run(arm, *pair) for arm, gaps in [("a", bad), ("b", good)] for pair in enumerate(gaps)]
    first, second = Summary([*runs, run("a", 9, 0.1, finished=False)], target=2.0).rows()
    assert (first["arm"], first["final_gap_percent"]) == ("b", pytest.approx(1.1))
    low, high = stats.ttest_rel(bad, good).confidence_interval()
    assert second["difference_to_best"] == pytest.approx((low + high) / 2)
    assert second["difference_ci95"] == pytest.approx((high - low) / 2)
    assert first["instances_to_target"] == pytest.approx(4 * 40 / 3)
    assert (second["seeds_on_target"], second["steps_to_target"]) == (2, None)


def test_the_tasks_of_a_slurm_array_share_all_runs(monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_MIN", "1")
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "3")
    shares = []
    for task in "123":
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        shares.append(own_share(list(range(7))))
    assert shares == [[0, 3, 6], [1, 4], [2, 5]]
    monkeypatch.setenv("SLURM_ARRAY_TASK_MAX", "6")
    with pytest.raises(ValueError, match="uneven list"):
        own_share(list(range(7)))


@pytest.mark.parametrize(
    "path",
    [DEFAULT_STUDY, *sorted(ROOT.glob("configs/compare/*.yaml"))],
    ids=lambda path: path.name,
)
@pytest.mark.parametrize("every", [3, pytest.param(1, marks=pytest.mark.slow)])
def test_the_shipped_studies_build(path, every):
    study = Study.read(path)
    study.arms = dict(list(study.arms.items())[::-every])
    fits, failures = _prepare(study, began_in_format_1=False)
    assert fits and not failures
    for held in (fit.settings for fit in fits.values()):
        own, size = held["estimator"]["init_args"], held["data"]["batch_size"]
        (steps, seconds), tours = Length.of(held), size * own["k"]
        kept = {"instances": size, "tours": tours, "seconds": seconds}
        kept["total_tours"] = tours * steps / own.get("updates", 1)
        assert study.budget.items() <= kept.items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arms: {a: {}}", "budget"),
        ("budget: {tours: 8}\narms: {a: {}, a: {}}", "repeated"),
        ("budget: {tours: 8}\narms: {a/b: {}, a_b: {}}", "share a folder"),
        ("budget: {tours: 8}\narms: {a: {data.batch_size: 2}}", "budget decides"),
        ("budget: {tours: 8}\ngrid: {estimator.k: 4}", "list of values"),
        ("budget: {tours: 8}\ngrid: {estimator.k: [4, 4]}", "share a folder"),
        (
            "budget: {tours: 8}\ngrid: {estimator.k: [4]}\narms: {a: {estimator.k: 2}}",
            "grid decides",
        ),
        ("budget: {tours: 8}\narms: {a: {estimator.k: [2, 4]}}", "under grid"),
        ("budget: {tours: 8}\narms: {a: {}}\nseed: 1", "unknown key 'seed'"),
        ("budget: {tours: 8}\narms: {a: {}}\nbase: missing.yaml", "missing.yaml"),
    ],
)
def test_a_bad_study_is_refused(tourgrad, text, cause):
    Path("study.yaml").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        tourgrad("compare", "--config=study.yaml")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("compare --report --out=missing", "missing: there is no such directory"),
        ("compare --report --target_gap=-1", "positive"),
        ("gradients --estimators=LeaveOneIn", "choose from Reinforce"),
        ("gradients --estimators=pathlib.Path", "not a subclass"),
        ("gradients --estimators=LeaveOneOut:plain", "variant"),
        ("gradients --estimators=BestOf:m=9", "k >= 9"),
        ("gradients --estimators=BestOf:m=two", "two"),
        ("gradients --estimators BestOf GRPO --estimator.m=2", "GRPO.*estimator.m"),
        ("gradients --estimator.m=2", "name them"),
    ],
)
def test_a_bad_option_is_refused_and_nothing_is_written(tourgrad, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        tourgrad(*arguments.split())
    assert list(Path().iterdir()) == []


def test_gradients_finds_the_known_biases(tourgrad):
    names = ["--estimators", "SampleMean", "UnorderedSet", "MultiStart"]
    said = tourgrad(
        "gradients", *names, "--k=4", "--repeats=200", "--num_cities=5", "--json", "--plot=plot.png"
    )
    for found, bias in zip(json.loads(said), [-0.25, 0, -0.25], strict=True):
        assert abs(found["bias"] - bias) < 4 * found["bias_error"] < 0.15
        assert abs(found["squared_bias"] - bias**2) < 4 * found["squared_bias_error"] + 0.002
    assert Path("plot.png").exists()


class BestPair(tg.Estimator):
    best_of = 2

    def __init__(self, k: int = 2, factor: float = 1.0):
        super().__init__(k)
        self.factor = factor

    def coefficients(self, draw):
        return self.factor * tg.functional.best_of(draw.cost, 2)


def test_gradients_holds_an_estimator_with_its_own_arguments_to_what_it_declares(tourgrad):
    names = ["BestOf:m=3,k=500", "test_analysis.BestPair:factor=5e-1"]
    arguments = ["--k=400", "--repeats=20", "--num_cities=5", "--batch_size=2", "--json"]
    rows = json.loads(tourgrad("gradients", "--estimators", *names, *arguments))
    assert [(row["k"], row["objective"]) for row in rows] == [
        (500, "best of 3"),
        (400, "best of 2"),
    ]
    for found, bias in zip(rows, [0, -0.5], strict=True):
        assert abs(found["bias"] - bias) < 4 * found["bias_error"] < 0.4


def test_the_measured_variance_is_the_enumerated_one():
    policy, batch = small(), Batch(torch.rand(1, 4, 2))
    distribution = policy(batch.coords)
    tours, log_prob, _ = distribution.beam_search(6)
    trained = [param for param in policy.parameters() if param.requires_grad]
    grads = [
        torch.cat([g.flatten() for g in torch.autograd.grad(term, trained, retain_graph=True)])
        for term in (Cost()(batch, tours) * distribution.log_prob(tours))[0]
    ]
    grads, p = torch.stack(grads), log_prob[0].exp()
    variance = p @ (grads - p @ grads).square().sum(1) / 8
    (found,) = measure(
        [("", tg.Reinforce(8))], policy, objective(batch.coords), lambda: iter([]), 600
    )
    assert found.variance == pytest.approx(variance.item(), rel=0.2)
