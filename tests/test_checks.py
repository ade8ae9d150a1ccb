"""The logic of `make gpu-check` and `make test-lowest`, and the shipped GPU and SLURM files."""

import json
import math
import os
import subprocess
import time
from pathlib import Path

import gpu_check
import lowest
import pytest
import torch
import yaml
from gpu_check import Check, Failed, Fit
from helpers import ROOT


def fit_with(gaps, step_seconds=0.5, first_step_seconds=1):
    return Fit("cpu", 1, gaps, first_step_seconds, step_seconds, None)


def rehearse(*parts):
    status = gpu_check.main(["--device=cpu", "--parts", *parts])
    return status, Path("gpu-check.md").read_text()


@pytest.fixture
def fits(monkeypatch):
    """What the next fits give, or raise."""
    queue = []

    def fit(*_, **__):
        if isinstance(outcome := queue.pop(0), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(Check, "fit", fit)
    return queue


@pytest.mark.parametrize(
    ("gaps", "verdict"),
    [
        ([4, 1.2], "PASSED"),
        ([4, 1.9], "FAILED"),
        ([1.1, 1.1], "FAILED"),
        ([4, math.nan], "FAILED"),
    ],
)
def test_the_gap_must_fall_as_on_the_cpu(fits, gaps, verdict):
    fits += [fit_with([4, 1]), fit_with(gaps)]
    status, report = rehearse("learning")
    assert status == (verdict == "FAILED")
    assert f"{verdict}: learning." in report
    assert f"{gaps[-1]:.2f}%" in report


def test_the_report_compares_eager_with_compiled(fits):
    fits += [fit_with([4, 1]), fit_with([4, 1], step_seconds=0.1, first_step_seconds=31)]
    status, report = rehearse("compiling")
    assert status == 0
    for text in ("Eager: 2,048 tours", "Compiled: 10,240 tours", "took 30 s", "5.00 times"):
        assert text in report
    fits += [fit_with([4, 1]), fit_with([40, 30], step_seconds=0.1)]
    assert rehearse("compiling")[0] == 1


def test_a_failure_leaves_the_other_parts_to_run(fits):
    fits += [KeyError("surprise"), fit_with([4, 1]), fit_with([4, 1])]
    status, report = rehearse("learning", "configs", "ranks")
    assert status == 1
    for text in ("FAILED: learning.", "surprise", "configs: skipped", "ranks: passed"):
        assert text in report


def test_a_check_that_ran_nothing_does_not_pass():
    assert rehearse("configs")[0] == 1


def test_without_a_gpu_it_stops_with_the_reason(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        gpu_check.main([])
    assert "cannot run: torch" in capsys.readouterr().err
    assert not Path("gpu-check.md").exists()


def test_a_command_that_fails_or_hangs_fails_its_part(tmp_path):
    with pytest.raises(Failed, match=r"(?s)status 1.*No module named absent"):
        Check("cpu", tmp_path, time.monotonic() + 600).run("absent")
    with pytest.raises(Failed, match="out of time"):
        Check("cpu", tmp_path, time.monotonic()).run("timeit", "import time; time.sleep(600)")


def test_skipped_tests_and_a_fit_on_other_devices_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(Check, "run", lambda *_: tmp_path)
    Path("tests.xml").write_text('<testsuites><testsuite tests="9" skipped="9"/></testsuites>')
    Path("probe.json").write_text(json.dumps(fit_with([4, 1])._asdict()))
    check = Check("cuda", tmp_path, math.inf)
    with pytest.raises(Failed, match="9 of 9 tests were skipped"):
        list(check.tests())
    with pytest.raises(Failed, match="Asked for 2 x cuda, it ran on 1 x cpu"):
        check.fit(ranks=2)


@pytest.mark.slow
def test_the_rehearsal_passes_with_real_fits():
    status, report = rehearse("learning", "ranks", "compiling")
    assert status == 0, report


def test_the_lowest_versions_are_the_lower_bounds():
    assert lowest.pin("jsonargparse[signatures]>=4.44,<4.49") == "jsonargparse[signatures]==4.44"
    with pytest.raises(ValueError, match="lower bound"):
        lowest.pin("numpy<3")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/h100-*.yaml")), ids=lambda p: p.name)
def test_a_gpu_config_takes_the_plain_path(tourgrad, capsys, path):
    with pytest.raises(SystemExit, match="0"):
        tourgrad("fit", f"--config={path}", "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["model"]["compile_mode"] is None
    assert (config["trainer"]["precision"], config["matmul_precision"]) == ("bf16-mixed", "high")


@pytest.mark.parametrize(
    ("array", "status", "requeued"),
    [
        ({}, 75, ["scontrol requeue 70"]),
        ({"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "0"}, 75, ["scontrol requeue 70_0"]),
        ({}, 0, []),
        ({}, 1, []),
    ],
)
def test_the_batch_script_passes_its_cpus_on_and_requeues_only_itself(array, status, requeued):
    for name, ending in {"srun": status, "scontrol": 0}.items():
        Path(name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {ending}\n')
        Path(name).chmod(0o755)
    job = {"JOB_ID": "70", "JOB_NUM_NODES": "2", "NTASKS_PER_NODE": "4", "CPUS_PER_TASK": "6"}
    environment = {f"SLURM_{key}": value for key, value in job.items()} | array
    done = subprocess.run(
        ["bash", ROOT / "configs/slurm.sbatch"],
        env=environment | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    srun, *rest = done.stdout.splitlines()
    assert "--cpus-per-task=6" in srun.partition("tourgrad")[0]
    assert (done.returncode, rest) == (status, requeued)
