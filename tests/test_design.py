"""The package's shape: one direction of imports, and no effect on the process."""

import ast
import logging
import os
import re
import signal
import warnings

import pytest
import torch
from helpers import ROOT, data, small, trainer
from pytorch_lightning.loops import _TrainingEpochLoop

import tourgrad as tg

SOURCE = ROOT / "src/tourgrad"
FILES = [
    path
    for path in sorted(SOURCE.rglob("*.py"))
    if not (path.parent == SOURCE and "__" in path.name)
]
ROOMS = [
    "functional",
    "estimators",
    "problems",
    "formats",
    "policies",
    "solving",
    "training",
    "runs",
    "analysis",
    "cli",
]


def floor(name):
    """The modules that lie directly in the package are leaves, beneath all rooms."""
    return ROOMS.index(name) if name in ROOMS else -1


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    assert {path.name for path in SOURCE.iterdir() if (path / "__init__.py").exists()} == set(ROOMS)
    upward = [
        f"{path.relative_to(SOURCE)} imports {name}"
        for path in FILES
        for name in imported(path)
        if name.startswith("tourgrad.")
        and (
            floor(name.split(".")[1]) > floor(path.relative_to(SOURCE).parts[0])
            or name.split(".")[1] in tg.__all__
        )
    ]
    assert upward == []


def test_nothing_reaches_into_a_module_through_any():
    reach = re.compile(r"(module|trainer): Any|\.lightning_module|unittest")
    assert [path.name for path in FILES if reach.search(path.read_text("utf-8"))] == []


def test_private_names_of_libraries_are_used_in_one_place():
    private = re.compile(
        r"(trainer|loop|parser|strategy|jsonargparse|lightning|fabric)[\w.]*\._[a-z]"
    )
    assert [path.name for path in FILES if private.search(path.read_text("utf-8"))] == [
        "signals.py"
    ]
    names = (name for path in FILES for name in imported(path))
    assert [name for name in names if re.search(r"\._[a-zA-Z]", name)] == []


def test_lightning_still_has_the_private_names_that_we_disarm():
    run = trainer()
    run._signal_connector.received_sigterm = True
    assert run.received_sigterm
    assert "_broadcast_sigterm_tensor" in _TrainingEpochLoop.advance.__code__.co_names


@pytest.mark.parametrize("call", ["solve", "fit"])
def test_a_library_call_leaves_the_process_as_it_found_it(monkeypatch, call):
    def state():
        handlers = [
            signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
        ]
        settings = [
            torch.get_num_threads(),
            torch.get_float32_matmul_precision(),
            torch.is_grad_enabled(),
        ]
        ours = (
            [name for name in os.environ if "TOURGRAD" in name],
            logging.getLogger("tourgrad").handlers[:],
        )
        return handlers, settings, ours, warnings.filters[:], set(vars(run.fit_loop.epoch_loop))

    monkeypatch.setattr("tourgrad.cpu.ctypes", None)  # the way to the allocator
    coords, run = torch.rand(9, 2), trainer(tg.LeaveOneOut(), tg.Checkpointer("."), max_steps=2)
    policy = small()
    before, noise = state(), torch.get_rng_state()
    if call == "solve":
        tg.solve(coords, decode="sample", width=2)
        tg.solve(coords, policy)
        assert torch.equal(torch.get_rng_state(), noise) and policy.training
    else:
        run.fit(tg.TSPModule(policy), data())
    assert state() == before
