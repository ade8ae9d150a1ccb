"""The commands and the Trainer on the CVRP."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from devices import GPU, NEEDS_GPU, SIMULATED, Device
from helpers import ESTIMATORS, ROOT, assert_same_weights, curve, events, load, trainer
from routing import ROUTING, small_router

import tourgrad as tg
from tourgrad.policies.saving import save_policy

SCORE_FUNCTION = [name for name in ESTIMATORS if name not in ("StraightThrough", "GumbelSoftmax")]
LAST = "checkpoints/last.ckpt"


def with_estimator(name):
    settings = [f"--estimator.{key}={value}" for key, value in ESTIMATORS[name].items()]
    return [*ROUTING, f"--estimator={name}", *settings]


def figure(output, name):
    return float(re.search(rf"{name}\D+([\d.]+)", output)[1])


@pytest.mark.parametrize("name", SCORE_FUNCTION)
def test_each_score_function_estimator_trains_the_weights(name):
    module = tg.CVRPModule(small_router())
    before = module.policy.project.weight.clone()
    data = tg.CVRPDataModule((4, 6), layout="mixed", batch_size=3, steps_per_epoch=2, val_size=2)
    trainer(getattr(tg, name)(**ESTIMATORS[name]), max_steps=4).fit(module, data)
    assert not module.progress.skipped_updates and module.results["val/cost"] > 0
    assert not torch.equal(module.policy.project.weight, before)


def test_a_run_resumes_exactly_and_serves_the_other_commands_with_no_config(tourgrad):
    run = [*with_estimator("Critic"), "--model.scored_share=0.5", "--data.grow_from=3"]
    tourgrad("fit", *run, "--run_dir=whole")
    with pytest.raises(SystemExit):
        stop = "--trainer.callbacks+={class_path: helpers.StopAt, init_args: {step: 7}}"
        tourgrad("fit", *run, "--run_dir=run", stop)
    tourgrad("fit", "--run_dir=run", "--config=run/config.yaml")
    assert_same_weights(f"whole/{LAST}", f"run/{LAST}")
    assert events("whole").Tags()["images"]

    validated = tourgrad("validate", f"--ckpt_path=whole/{LAST}")
    assert figure(validated, "val/cost") == pytest.approx(curve("whole", "val/cost")[-1][1])
    test = ["test", "--run_dir=whole", "--data.test_size=2"]
    assert "gap_percent" not in tourgrad(*test)
    solved = tourgrad(*test, "--data.compute_references=true")
    assert "best known" in solved and figure(solved, "gap_percent") > 0
    assert figure(tourgrad(*test), "gap_percent") == figure(solved, "gap_percent")

    options = ["--estimators", "LeaveOneOut", "--k=2", "--repeats=10", "--batch_size=2", "--json"]
    (measured,) = json.loads(tourgrad("gradients", "--config=whole/config.yaml", *options))
    assert measured["variance"] > 0


def test_a_run_trains_on_a_file_holds_a_tenth_out_and_notices_other_demands(tourgrad):
    def save(first_demand):
        demands = torch.arange(100).view(20, 5) % 4 + 1
        demands[3, 0] = first_demand
        sites = torch.rand(20, 6, 2, generator=torch.Generator().manual_seed(0))
        arrays = {"depot": sites[:, 0], "locs": sites[:, 1:], "demand": demands}
        torch.save(arrays | {"capacity": torch.full((20,), 7)}, "own.pt")
        return sites

    sites, data = save(1), tg.CVRPDataModule(train_file="own.pt", batch_size=400)
    drawn, (held,) = data.next_batch(), data.evaluation_set("val")
    seen, unseen = (set(x.coords[:, 0, 0].tolist()) for x in (drawn, held))
    assert (len(seen), len(unseen)) == (18, 2) and seen | unseen == set(sites[:, 0, 0].tolist())

    run = ["--problem=cvrp", "--data.train_file=own.pt", "--model.policy.width=8", "--run_dir=run"]
    assert "validate:" in tourgrad("fit", *run, "--trainer.max_steps=2")
    cost = figure(tourgrad("validate", "--run_dir=run"), "val/cost")
    assert cost == pytest.approx(curve("run", "val/cost")[-1][1])
    with pytest.raises(SystemExit, match="as test_file, or the size of random ones as num_cust"):
        tourgrad("test", "--run_dir=run")
    save(2)
    with pytest.raises(SystemExit, match="holds other instances"):
        tourgrad("fit", *run, "--trainer.max_steps=4")


def test_a_checkpoint_from_python_names_its_problem(tourgrad):
    module, run = tg.CVRPModule(small_router()), trainer(tg.LeaveOneOut(), max_steps=1)
    run.fit(module, tg.CVRPDataModule(5, batch_size=2, val_size=3))
    run.save_checkpoint("run.ckpt")
    save_policy(tg.CVRPModule.load_from_checkpoint("run.ckpt").policy, "policy.ckpt")
    data = ["--data.num_customers=5", "--data.val_size=3"]
    for arguments in (["--ckpt_path=run.ckpt"], ["--ckpt_path=policy.ckpt", *data]):
        cost = figure(tourgrad("validate", *arguments), "val/cost")
        assert cost == pytest.approx(module.results["val/cost"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data.num_customers=2001"], "from 3 to 2000"),
        (["--data.capacity=8"], "below the largest random demand"),
        (["--data.num_cities=8"], "num_cities"),
        (["--model.cost=longest_edge"], "model.cost"),
        (["--model.policy=CompactPolicy"], "CompactPolicy is for the TSP"),
        (["--model.compile_mode=default"], "compile_mode"),
        (["--estimator=GumbelSoftmax"], "cannot differentiate"),
    ],
)
def test_what_the_cvrp_cannot_apply_is_refused(tourgrad, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        tourgrad("fit", *ROUTING, *arguments)


def test_a_policy_is_refused_for_the_other_problem(tourgrad):
    save_policy(small_router(), "routes.ckpt")
    with pytest.raises(SystemExit, match="is for the problem cvrp, not tsp"):
        tourgrad("test", "--problem=tsp", "--ckpt_path=routes.ckpt")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LeaveOneOut", "MultiStart", "GreedyRollout"])
def test_two_ranks_train_and_validate_like_one(tourgrad, name):
    ranks = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--model.scored_share=0.5"]
    command = [sys.executable, "-m", "tourgrad", "fit", *with_estimator(name), *ranks]
    subprocess.run([*command, "--run_dir=run"], check=True, timeout=600)
    assert load(f"run/{LAST}")["tourgrad"]["progress"]["instances"] == 10 * 4 * 2
    alone = figure(tourgrad("validate", f"--ckpt_path=run/{LAST}"), "val/cost")
    assert alone == pytest.approx(curve("run", "val/cost")[-1][1])


@pytest.mark.slow
def test_a_study_compares_estimators_by_their_gap(tourgrad):
    settings = {"problem": "cvrp", "model.policy.width": 8, "trainer.max_steps": 2}
    arms = {name: {"estimator": name} for name in ("LeaveOneOut", "MultiStart")}
    study = {"settings": settings | {"data.val_size": 4}, "seeds": [0], "arms": arms}
    Path("study.yaml").write_text(json.dumps(study | {"budget": {"tours": 80}}))
    report = tourgrad("compare", "--config=study.yaml", "--out=study", "--jobs=1")
    assert "gap" in report and all(name in report for name in arms)


@pytest.mark.parametrize("name", [SIMULATED, pytest.param(GPU, marks=NEEDS_GPU)])
def test_a_step_on_a_device_reads_nothing_back(name):
    fits = {
        "some": [*with_estimator("MultiStart"), "--model.scored_share=0.3"],
        "all": [*ROUTING, "--data.layout=mixed", "--trainer.precision=bf16-mixed"],
    }
    with Device(name) as device:
        for run, arguments in fits.items():
            assert device.watch(*arguments, f"--run_dir={run}")["waits"] == {}
            assert events(run).Tags()["images"]
        solve = ["solve", ROOT / "examples/deliveries.csv", "--capacity=600", "--rounds=1"]
        assert "route 3" in device.tourgrad(*solve, f"--checkpoint=some/{LAST}")
