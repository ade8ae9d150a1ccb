import os
from pathlib import Path
from unittest import mock

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for folder in Path(__file__).parents[:2]:  # for the tests' helpers and for the examples
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        monkeypatch.syspath_prepend(folder)
    with mock.patch.dict(os.environ):  # Lightning's distributed strategies write to it
        yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@pytest.fixture
def reference_data():
    if not os.environ.get("TOURGRAD_REFERENCE_DATA"):
        pytest.skip("TOURGRAD_REFERENCE_DATA is not set")
    return Path(os.environ["TOURGRAD_REFERENCE_DATA"])


@pytest.fixture
def tourgrad(monkeypatch, capsys):
    """Run the command in this process. Returns its output, or raises SystemExit with its error."""
    from tourgrad.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["tourgrad", *map(str, arguments)])
        main()
        captured = capsys.readouterr()
        return captured.out + captured.err

    return run


@pytest.fixture
def fit(tourgrad):
    """`tourgrad fit` on a tiny recipe, into the directory `run`."""
    from helpers import TINY_RUN

    return lambda *arguments: tourgrad("fit", *TINY_RUN, "--run_dir=run", *arguments)
