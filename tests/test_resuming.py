"""Which run a command goes on with, and with what settings."""

import errno
import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    ROOT,
    TINY_RUN,
    assert_same_weights,
    curve,
    data,
    events,
    files,
    load,
    small,
    trainer,
)

import tourgrad as tg
from tourgrad.arguments import arguments
from tourgrad.runs import lock as locking
from tourgrad.training.checkpoint import PRETRAINED

LAST, BEST = (Path(f"run/checkpoints/{name}.ckpt") for name in ("last", "best"))
STOP = "--trainer.callbacks=[{class_path: helpers.StopAt, init_args: {step: 7}}]"


def steps(directory="run", tag="train/cost"):
    return [step for step, _ in curve(directory, tag)]


def edit(old, new, path=Path("run/config.yaml")):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("estimator", ["WithoutReplacement", "MultiStart"])
@pytest.mark.parametrize("name", ["best", "last"])
def test_a_runs_own_checkpoint_can_be_named(fit, tourgrad, name, estimator):
    fit(f"--estimator={estimator}")
    tourgrad("fit", "--run_dir=run", f"--ckpt_path={name}", "--trainer.max_steps=13")
    assert steps() == list(range(1, 14))


def test_the_runs_settings_fill_in_what_the_command_leaves_out(fit, tourgrad, monkeypatch):
    callback = "--trainer.callbacks+=tourgrad.GradientVariance"
    fit("--estimator=UnorderedSet", "--estimator.k=3", "--trainer.gradient_clip_val=0.5", callback)
    before = yaml.safe_load(Path("run/config.yaml").read_text())
    later_default = {"learning_rate": 0.5, "entropy_bonus": 9}
    monkeypatch.setattr("tourgrad.cli.lightning.default_recipe", lambda *_: later_default)
    tourgrad("fit", "--run_dir=run", "--trainer.max_epochs=3", callback)
    before["trainer"] |= {"max_steps": -1, "max_epochs": 3}
    assert yaml.safe_load(Path("run/config.yaml").read_text()) == before
    assert load(LAST)["global_step"] == 15


@pytest.mark.parametrize("named", [[], ["--config=run/config.yaml"]])
def test_an_edited_config_is_checked_against_the_checkpoint(fit, tourgrad, named):
    fit()
    edit("max_steps: 10", "max_steps: 12")
    edit("learning_rate: 0.01", "learning_rate: 0.5")
    before = files()
    with pytest.raises(SystemExit, match=r"learning_rate: 0.01 -> 0.5"):
        tourgrad("fit", "--run_dir=run", *named)
    assert files() == before
    edit("learning_rate: 0.5", "learning_rate: 0.01")
    tourgrad("fit", "--run_dir=run", *named)
    assert load(LAST)["global_step"] == 12


@pytest.mark.parametrize("changed", ["train.npy", "val.npy"])
def test_a_replaced_data_file_is_refused(fit, changed):
    for name in ("train.npy", "val.npy"):
        np.save(name, torch.rand(6, 5, 2))
    own = ["--data.train_file=train.npy", "--data.val_file=val.npy"]
    fit(*own)
    np.save(changed, torch.rand(6, 5, 2))
    before = files()
    with pytest.raises(SystemExit, match=f"{changed} holds other instances"):
        fit(*own, "--trainer.max_steps=20")
    assert files() == before
    with pytest.raises(ValueError, match="other instances"):
        replaced = data(train_file="train.npy", val_file="val.npy")
        run = trainer(tg.WithoutReplacement(), max_steps=20)
        run.fit(tg.TSPModule(small()), replaced, ckpt_path=LAST)


@pytest.mark.parametrize("name", ["config.yaml", "environment.yaml"])
@pytest.mark.parametrize("content", [b"", b"a: [", b"\xff\x00\xfe", b"- 1", b"seed_everything: 0"])
def test_a_damaged_file_is_named_in_one_line_and_can_be_deleted(fit, name, content):
    fit("--trainer.max_steps=2")
    Path("run", name).write_bytes(content)
    with pytest.raises(SystemExit, match=f"{name} is damaged") as stop:
        fit()
    assert "\n" not in stop.value.code
    Path("run", name).unlink()
    assert "step 10" in fit()


def test_without_last_a_run_goes_on_from_best(fit, caplog):
    fit("--run_dir=whole", "--trainer.max_steps=5")
    shutil.copytree("whole", "run")
    LAST.unlink()
    fit("--run_dir=whole")
    assert "Resuming run/checkpoints/best.ckpt at step 5" in fit()
    assert_same_weights("whole/checkpoints/last.ckpt", LAST)


def test_a_fresh_python_fit_sets_an_earlier_runs_checkpoints_aside():
    module = tg.TSPModule(small())
    for cities, fitted in [(5, module), (9, module), (12, tg.TSPModule(small()))]:
        run = trainer(tg.LeaveOneOut(), tg.Checkpointer("saved"), max_steps=2)
        run.fit(fitted, data(num_cities=cities))
    sizes = {
        path.stem: load(path)["tourgrad"]["config"]["data"]["num_cities"]
        for path in Path("saved").iterdir()
    }
    assert sizes == {"best-v1": 5, "last-v1": 5, "best-v2": 9, "last-v2": 9, "best": 12, "last": 12}


def test_ckpt_path_alone_goes_on_in_its_runs_directory(fit, tourgrad):
    fit("--trainer.gradient_clip_val=0.01", "--run_dir=whole", "--trainer.max_steps=4")
    shutil.copytree("whole", "run")
    tourgrad("fit", "--run_dir=whole", "--trainer.max_steps=8")
    tourgrad("fit", f"--ckpt_path={LAST}", "--trainer.max_steps=8")
    assert steps() == list(range(1, 9)) and not Path("lightning_logs").exists()
    assert_same_weights("whole/checkpoints/last.ckpt", LAST)


@pytest.mark.parametrize(
    "fork", [[f"--ckpt_path={BEST}"], [f"--ckpt_path={LAST}", "--estimator.k=3"]]
)
def test_a_fork_leaves_the_run_alone_and_has_the_whole_curve(fit, tourgrad, fork):
    fit("--trainer.gradient_clip_val=0.01")
    before = files()
    tourgrad("fit", *fork, "--trainer.max_steps=12")
    assert files() == before
    assert steps("lightning_logs/version_0") == list(range(1, 13))
    assert "gradient_clip_val: 0.01" in Path("lightning_logs/version_0/config.yaml").read_text()


@pytest.mark.parametrize(
    "change", ["optimizer.lr=0.5", "optimizer=SGD", "lr_scheduler=ConstantLR", "seed_everything=5"]
)
def test_a_fork_refuses_what_the_checkpoints_state_would_override(fit, tourgrad, change):
    fit("--optimizer=AdamW", "--trainer.max_steps=2")
    with pytest.raises(SystemExit, match=f"own {change.partition('=')[0]}"):
        tourgrad("fit", f"--ckpt_path={LAST}", "--trainer.max_steps=4", f"--{change}")


def test_a_resume_on_other_data_judges_its_best_checkpoint_anew():
    for cities, steps_in_all, start in [(5, 2, None), (12, 4, "last.ckpt")]:
        run = trainer(tg.LeaveOneOut(), tg.Checkpointer("."), max_steps=steps_in_all)
        run.fit(tg.TSPModule(small()), data(num_cities=cities), ckpt_path=start)
    assert [load(name)["global_step"] for name in ("best-v1.ckpt", "best.ckpt")] == [2, 4]


def test_a_run_of_short_epochs_can_grow(fit):
    short = ["--trainer.limit_train_batches=2", "--trainer.max_steps=-1"]
    fit(*short, "--trainer.max_epochs=3")
    assert "Finished: step 8" in fit(*short, "--trainer.max_steps=8")


def test_another_runs_checkpoint_is_not_passed_over(fit):
    fit()
    fit("--run_dir=other")
    with pytest.raises(SystemExit, match="holds another run"):
        fit("--ckpt_path=other/checkpoints/last.ckpt", "--trainer.max_steps=20")


def test_a_run_that_names_a_users_class_goes_on_only_if_that_is_allowed(fit, tourgrad):
    with pytest.raises(SystemExit, match="75"):
        fit(STOP)
    with pytest.raises(SystemExit, match=r"helpers\.StopAt.*--config RUN/config\.yaml"):
        tourgrad("fit", "--run_dir=run")
    assert "step 10" in tourgrad("fit", "--run_dir=run", "--config=run/config.yaml")


def test_a_python_resume_keeps_what_was_left_unset_and_applies_what_is_set():
    tuned = tg.TSPModule(tg.load_policy(PRETRAINED), schedule="constant")
    trainer(tg.LeaveOneOut(2), tg.Checkpointer("."), max_steps=1).fit(tuned, data())
    for given, used in [(None, tuned.learning_rate), (0.03, 0.03)]:
        fresh = tg.CompactPolicy(**arguments(tuned.policy))
        module = tg.TSPModule(fresh, schedule="constant", learning_rate=given)
        run = trainer(tg.LeaveOneOut(2), max_steps=2)
        run.fit(module, data(), ckpt_path="last.ckpt")
        assert (run.optimizers[0].param_groups[0]["lr"], module.entropy_bonus) == (used, 0.2)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_file_locks_a_dead_holder_is_replaced_and_a_live_one_is_not(monkeypatch, code):
    def missing(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(locking, "_LEASE_SECONDS", 1)
    held = locking.lock(Path())
    with pytest.raises(ValueError, match="another job"):
        locking.lock(Path())
    held.release()
    on_another_node = (
        "import os, socket, filelock; socket.gethostname = lambda: 'other';"
        "lease = filelock.SoftFileLease('.lease', lease_duration=1); lease.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", on_another_node], check=True)
    assert Path(".lease").exists()
    locking.lock(Path()).release()


# The commands with which release 0.1.0 began the runs in data/format-1.
DATA = [option for option in TINY_RUN if "policy" not in option] + ["--trainer.max_steps=12"]
POLICY = [f"--model.policy.{x}" for x in ("width=8", "heads=2", "layers=1", "feed_forward=8")]
ROLLOUT = ["--estimator=GreedyRollout", "--estimator.challenge_size=9", "--model.optimizer=adam"]
ATTENTION = ["--model.policy=AttentionModel", *POLICY]


def format_1(name, place="run"):
    return shutil.copytree(ROOT / "tests/data/format-1" / name, Path(place))


def test_a_finished_run_of_format_1_is_finished_and_can_grow(tourgrad):
    format_1("finished")
    before = files()
    assert "already finished: step 12, val cost 2.9092" in tourgrad(
        "fit", *DATA, *POLICY, "--run_dir=run"
    )
    assert "2.9092" in tourgrad("validate", "--run_dir=run", "--ckpt_path=last")
    assert files() == before
    tourgrad("fit", "--run_dir=run", "--ckpt_path=best", "--trainer.max_steps=14")
    assert steps() == list(range(1, 15))


@pytest.mark.parametrize("command", [[*DATA, *POLICY], ["--config=run/config.yaml"], []])
def test_a_stopped_run_of_format_1_ends_with_the_weights_that_it_would_have_had(tourgrad, command):
    format_1("stopped")
    tourgrad("fit", *command, "--run_dir=run")
    expected = load(format_1("finished", "whole") / "checkpoints/last.ckpt")["state_dict"]
    torch.testing.assert_close(load(LAST)["state_dict"], expected, atol=2e-3, rtol=0)
    assert steps() == list(range(1, 13))
    assert sorted(path.name for path in LAST.parent.iterdir()) == ["best.ckpt", "last.ckpt"]


def test_a_run_of_format_1_keeps_its_estimators_state_and_its_former_default_rate(tourgrad):
    format_1("rollout")
    tourgrad("fit", *DATA, *ROLLOUT, *ATTENTION, "--run_dir=run")
    assert load(LAST)["callbacks"]["GreedyRollout"]["challenges"] == 2
    assert events("run").Scalars("train/learning_rate")[-1].value == pytest.approx(0.01 / 12)


def test_a_script_resumes_a_policy_of_format_1_without_the_parts_that_came_later():
    format_1("stopped")
    module = tg.TSPModule(small())
    run = trainer(tg.WithoutReplacement(), tg.Checkpointer(LAST.parent), max_steps=12)
    run.fit(module, data(steps_per_epoch=5, val_size=7), ckpt_path=LAST)
    expected = tg.load_policy(format_1("finished", "whole") / "checkpoints/last.ckpt").state_dict()
    torch.testing.assert_close(tg.load_policy(LAST).state_dict(), expected, atol=2e-3, rtol=0)
    with pytest.raises(ValueError, match="foresight=False, not True"):
        tg.load_policy(LAST, small(foresight=True))


def test_a_study_of_format_1_goes_on_with_the_defaults_that_it_began_with(tourgrad):
    format_1("finished", "out/a/seed 0")
    settings = dict(option[2:].split("=") for option in [*DATA, *POLICY])
    study = {"settings": settings, "seeds": [0, 1], "budget": {"instances": 4}, "arms": {"a": {}}}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    for more in ([], ["--report"]):
        assert "Left out" not in tourgrad("compare", "--config=study.yaml", "--out=out", *more)
    assert tg.load_policy("out/a/seed 1/checkpoints/last.ckpt").foresight is None


def test_an_edited_config_of_format_1_is_checked_against_the_checkpoint(tourgrad):
    format_1("stopped")
    edit("k: 16", "k: 4")
    with pytest.raises(SystemExit, match=r"estimator\.k: 16 -> 4"):
        tourgrad("fit", "--config=run/config.yaml", "--run_dir=run")


def test_a_requeued_job_finds_its_directory_of_format_1(tourgrad, monkeypatch):
    directory = format_1("slurm_77_155871", "lightning_logs/slurm_77_155871")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for said in ("at step 7", "already finished"):
        assert said in tourgrad("fit", *DATA, "--estimator=MultiStart", *ATTENTION)
    assert steps(directory) == list(range(1, 13))
    assert tg.load_policy(directory / "checkpoints/last.ckpt").fixed_start
    assert "Resuming" not in tourgrad("fit", *DATA, *ATTENTION)  # another fit of the same job
