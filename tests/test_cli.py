"""`fit`, `validate` and `test` in one process."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, TINY_RUN, assert_same_weights, events, files, load

import tourgrad as tg
from tourgrad.cli.lightning import TrainingCLI
from tourgrad.runs.directory import RunDirectory
from tourgrad.runs.lock import lock

LAST = Path("run/checkpoints/last.ckpt")


def settings(*arguments):
    return TrainingCLI("fit", list(map(str, arguments))).settings()


def test_a_default_run_is_quiet_and_leaves_a_complete_directory():
    command = [sys.executable, "-m", "tourgrad", "fit", "--trainer.max_steps=3"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    assert "gap" in result.stdout and "lightning_logs/version_0" in result.stdout
    run = Path("lightning_logs/version_0")
    assert {path.name for path in (run / "checkpoints").iterdir()} == {"last.ckpt", "best.ckpt"}
    environment = yaml.safe_load((run / "environment.yaml").read_text())
    assert (environment["world_size"], environment["global_batch_size"]) == (1, 64)
    assert environment["versions"]["torch"] == importlib.metadata.version("torch")
    log = events(run)
    assert set(log.Tags()["scalars"]) >= {
        *("train/cost", "val/cost", "val/gap_percent", "perf/tours_per_second"),
        *("train/entropy", "train/grad_norm", "train/learning_rate"),
    }
    assert log.Scalars("progress/tours")[-1].value == 3 * 64 * 16
    assert log.Tags()["images"] == ["val/tours"]
    assert (
        b"WithoutReplacement" in log.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )


def test_help_and_solving_import_no_more_than_they_need():
    code = (
        "import sys, tourgrad.cli; assert 'torch' not in sys.modules;"
        "import tourgrad.solving.api, tourgrad.solving.writers;"
        "assert 'pytorch_lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("GreedyRollout", "baseline_replacements"),
        ("WithoutReplacement", "effective_sample_size"),
        ("UnorderedSet", "sampled_mass"),
        ("Critic", "critic_loss"),
    ],
)
def test_an_estimator_logs_its_state(fit, name, tag):
    fit(f"--estimator={name}", "--trainer.max_steps=2")
    assert len(events("run").Scalars(f"estimator/{tag}")) == 2


def test_the_written_out_recipe_is_the_default():
    assert settings("--config", ROOT / "configs/tsp20.yaml") == settings()


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_builds(path):
    on_cpu = ["--trainer.accelerator=cpu", "--trainer.devices=1"]
    built, written = settings("--config", path, *on_cpu), yaml.safe_load(path.read_text())
    assert built["data"].items() >= written.get("data", {}).items()
    assert built["trainer"]["max_steps"] == written["trainer"].get(
        "max_steps", built["trainer"]["max_steps"]
    )


def test_the_papers_config_has_no_ingredient_of_the_fast_recipe():
    model = TrainingCLI("fit", ["--config", str(ROOT / "configs/paper.yaml")]).model
    assert (model.optimizer, model.schedule, model.entropy_bonus) == ("adam", "constant", 0)
    assert not model.policy.canonical_frame


def test_setting_callbacks_keeps_the_estimator_and_the_checkpoints(fit):
    fit("--estimator=UnorderedSet", "--trainer.callbacks=[{class_path: tourgrad.GradientVariance}]")
    assert load(LAST)["tourgrad"]["config"]["estimator"]["class_path"] == "tourgrad.UnorderedSet"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--estimator=LeaveOneOut", "--estimator.k=1"], "LeaveOneOut needs k >= 2"),
        (["--estimator=UnorderedSet", "--estimator.k=65"], "k <= 64"),
        (["--estimator=LeaveOneOot"], "LeaveOneOot"),
        (["--estimator=MultiStart", "--estimator.k=9"], "k <= 8"),
        (["--estimator=BatchBaseline", "--data.batch_size=1"], "at least 2 instances"),
        (["--estimator=GumbelSoftmax", "--model.cost=longest_edge"], "black-box"),
        (["--trainer.callbacks+=tourgrad.Reinforce"], "exactly one estimator"),
        (["--problem=examples.knapsack.Knapsack"], "name its class"),
        (["--data.num_citys=5"], "num_citys"),
        (["--estimator.kk=5"], "kk"),
        (["--config=missing.yaml"], "missing.yaml"),
        (["--data.val_file=missing.npy"], "missing.npy"),
        (["--ckpt_path=missing.ckpt"], "missing.ckpt"),
        (["--model.cost=helpers.nan_cost"], "NaN"),
        (["--model.cost=helpers.flat_cost"], "shape"),
        (["--model.cost=shortest"], "shortest"),
        (["--model.policy.heads=3"], "multiple"),
    ],
)
def test_a_bad_setting_stops_with_a_short_message(fit, arguments, cause):
    with pytest.raises(SystemExit, match=cause) as stop:
        fit(*arguments)
    assert len(stop.value.code) < 400


def test_a_cost_that_fails_later_leaves_the_checkpoint_whole(fit, monkeypatch):
    fit("--model.cost=helpers.numpy_length")
    before = LAST.read_bytes()
    monkeypatch.setattr("helpers.numpy_length", sys.modules["helpers"].nan_cost)
    with pytest.raises(SystemExit, match="NaN"):
        fit("--model.cost=helpers.numpy_length", "--trainer.max_steps=20")
    assert LAST.read_bytes() == before


def test_a_finished_run_says_so_and_a_changed_one_is_refused(fit, tourgrad, caplog):
    fit()
    before = files()
    tourgrad("fit", "--config=run/config.yaml", "--run_dir=run")
    assert "already finished" in caplog.text
    with pytest.raises(SystemExit, match=r"estimator\.k: 16 -> 4"):
        fit("--estimator.k=4")
    with pytest.raises(SystemExit, match="length: 10 steps -> 7 steps"):
        fit("--trainer.max_steps=7")
    assert files() == before


def test_a_longer_run_goes_on_in_one_curve(fit, caplog):
    fit("--trainer.max_steps=7")
    fit("--trainer.max_steps=18")
    assert "from 7 steps to 18 steps" in caplog.text
    assert [event.step for event in events("run").Scalars("train/cost")] == list(range(1, 19))
    assert [event.step for event in events("run").Scalars("val/cost")] == [5, 7, 10, 15, 18]


@pytest.mark.parametrize("time", ["00:00:00:01", "{seconds: 1}"])
def test_a_time_budget_drives_the_schedule_and_finishes(fit, caplog, time):
    budget = ["--trainer.max_steps=-1", f"--trainer.max_time={time}"]
    fit(*budget)
    assert events("run").Scalars("progress/fraction")[-1].value == 1
    fit(*budget)
    assert "already finished" in caplog.text


def test_ckpt_path_resumes_with_the_checkpoints_settings(fit, tourgrad):
    saver = "{class_path: ModelCheckpoint, init_args: {dirpath: saved, filename: '{epoch}', "
    saver += "save_top_k: -1}}"
    fit("--estimator=Critic", "--seed_everything=3", f"--trainer.callbacks=[{saver}]")
    tourgrad("fit", "--ckpt_path=saved/epoch=0.ckpt", "--run_dir=again")
    assert_same_weights(LAST, "again/checkpoints/last.ckpt")
    with pytest.raises(SystemExit, match=r"trained with tourgrad\.Critic"):
        tourgrad("fit", "--ckpt_path=saved/epoch=0.ckpt", "--estimator=LeaveOneOut")


def test_init_weights_starts_a_new_run_from_a_policy(fit, tourgrad):
    fit("--estimator=Critic")
    frozen = ["--model.learning_rate=0", "--trainer.max_steps=1", "--data.val_size=2"]
    tourgrad("fit", f"--init_weights={LAST}", "--run_dir=new", *frozen)
    new = Path("new/checkpoints/last.ckpt")
    torch.testing.assert_close(tg.load_policy(new).state_dict(), tg.load_policy(LAST).state_dict())
    assert load(new)["global_step"] == 1


def test_validate_repeats_the_runs_best_result(fit, tourgrad):
    fit("--data.num_cities=20", "--estimator=GreedyRollout", "--estimator.challenge_size=9")
    best = min(event.value for event in events("run").Scalars("val/cost"))
    said = re.search(r"val/cost\D+([\d.]+)", tourgrad("validate", "--run_dir=run"))
    assert float(said[1]) == pytest.approx(best)
    assert "test/gap_percent" in tourgrad("test", f"--ckpt_path={LAST}", "--data.test_size=5")
    assert "gap_percent" not in tourgrad("test", "--run_dir=run", "--data.num_cities=9")


def test_two_jobs_cannot_write_one_directory(fit):
    other = RunDirectory(Path("run"))
    other.path.mkdir()
    held = lock(other.path)
    with pytest.raises(SystemExit, match="another job"):
        fit()
    held.release()


def test_a_users_config_is_not_overwritten(fit):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="not a run's"):
        fit()


def test_a_requeued_slurm_job_finds_its_directory(tourgrad, monkeypatch, caplog):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for arguments in ([], [], ["--estimator.k=2"]):
        tourgrad("fit", *TINY_RUN, *arguments)
    assert caplog.text.count("already finished") == 1
    assert len(list(Path("lightning_logs").glob("slurm_77_*"))) == 2


def test_a_truncated_or_newer_checkpoint_is_refused_and_kept(fit):
    fit()
    whole, checkpoint = LAST.read_bytes(), load(LAST)
    checkpoint["tourgrad"]["format"] += 1
    for spoil, cause in [
        (lambda: LAST.write_bytes(whole[: len(whole) // 2]), "truncated"),
        (lambda: torch.save(checkpoint, LAST), "newer"),
    ]:
        spoil()
        before = files()
        with pytest.raises(SystemExit, match=cause):
            fit("--trainer.max_steps=20")
        assert files() == before


def test_a_full_disk_destroys_nothing(fit, monkeypatch):
    fit()
    before, sync = files("run/checkpoints"), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(28, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SystemExit, match=r"\.ckpt: No space left"):
        fit("--trainer.max_steps=20")
    assert files("run/checkpoints") == before


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize("where", ["pickle", "policy", "estimator", "cost", "hyper_parameters"])
def test_someone_elses_checkpoint_runs_and_imports_nothing(fit, tourgrad, where):
    Path("planted.py").write_text("open('sprung', 'w')\nclass Thing: pass")
    fit()
    checkpoint, spec = load(LAST), {"class_path": "planted.Thing", "init_args": {}}
    config = checkpoint["tourgrad"]["config"]
    holder, key, value = {
        "pickle": (checkpoint, "extra", Trap()),
        "policy": (config["model"], "policy", spec),
        "estimator": (config, "estimator", spec),
        "cost": (config["model"], "cost", "planted.Thing"),
        "hyper_parameters": (checkpoint, "hyper_parameters", {"policy": spec}),
    }[where]
    holder[key] = value
    settings = checkpoint["tourgrad_command"]["settings"]
    settings |= {"estimator": config["estimator"], "model": settings["model"] | config["model"]}
    torch.save(checkpoint, "theirs.ckpt")
    Path("cities.csv").write_text("0,0\n1,0\n0,1\n")
    refusals = 0
    for command in (
        ["fit", "--ckpt_path=theirs.ckpt", "--trainer.max_steps=11"],
        ["validate", "--ckpt_path=theirs.ckpt"],
        ["solve", "cities.csv", "--checkpoint=theirs.ckpt"],
    ):
        try:
            tourgrad(*command)
        except SystemExit:
            refusals += 1
    assert not Path("sprung").exists()
    assert refusals == {"pickle": 3, "policy": 3, "estimator": 1, "cost": 3}.get(where, 0)


def test_the_example_estimator_trains_from_its_config(fit, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    fit("--config", ROOT / "examples/median_baseline.yaml", "--trainer.max_steps=3")
    assert load(LAST)["tourgrad"]["config"]["estimator"]["class_path"].endswith("MedianOfOthers")
