"""The manual's examples: quick ones are run, and long trainings are cut to one step."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from lightning_fabric.accelerators import MPSAccelerator

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


def commands(pattern):
    lines = (
        line.removeprefix(".venv/bin/") for block in blocks("sh") for line in block.splitlines()
    )
    return [line for line in lines if re.match(f"tourgrad ({pattern})", line)]


@pytest.fixture(autouse=True)
def _in_a_checkout(_isolated):
    for folder in ("configs", "examples", "lightning_logs/paper-short"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("checkpoints"))


@pytest.mark.parametrize("line", commands("solve|optima|gradients.*--estimators|compare --report"))
def test_a_quick_command_works(tourgrad, line):
    assert tourgrad(*shlex.split(line, comments=True)[1:]).strip()


@pytest.mark.parametrize("line", commands("fit"))
def test_a_training_command_takes_a_step(tourgrad, line):
    brief = ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.fast_dev_run=true"]
    brief += ["--data.batch_size=2", "--data.val_size=2"]
    assert "went through" in tourgrad(*shlex.split(line, comments=True)[1:], *brief)


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:40])
def test_a_python_example_runs_also_on_a_mac(code, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    Path("example.py").write_text(code)
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_benchmarks_can_be_started():
    said = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/run.py", "--help"], text=True
    )
    parts = re.findall(r"[Pp]art `(\w+)`", (ROOT / "docs/speed.md").read_text("utf-8"))
    assert parts and [part for part in parts if part not in said] == []
