"""Where a command starts from: which checkpoint, in which directory, and with what settings."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tourgrad.cli.layers import Layer, from_config
from tourgrad.cli.options import PROBLEMS
from tourgrad.policies.saving import KEY, Checkpoint, read_checkpoint
from tourgrad.runs import slurm
from tourgrad.runs.directory import RunDirectory
from tourgrad.runs.settings import FORMAT_1_DEFAULTS, FREE, LENGTH, Config, saved_settings
from tourgrad.training.checkpoint import holds_run
from tourgrad.training.evaluation import SEARCH_SETTINGS

Given = dict[str, Any]


@dataclass
class Start:
    path: Path | None = None  # the checkpoint
    directory: RunDirectory | None = None  # the run's, if it is known in advance
    resumes: bool = False
    is_tentative: bool = False  # it holds only if the command's settings are the run's
    takes: tuple[str, ...] = ("",)  # the saved settings whose keys start with these
    defaults: Config | None = None  # in place of the saved settings

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return read_checkpoint(self.path) if self.path else {}

    @cached_property
    def home(self) -> RunDirectory | None:
        return RunDirectory.holding(self.path) if self.path else None

    @property
    def is_in_place(self) -> bool:
        """Whether it goes on with the run that its directory holds."""
        return bool(self.resumes and self.directory and self.directory.latest)

    @cached_property
    def saved(self) -> Config:
        if self.path is None:
            return {}
        from_file = self.home.read_config() if self.resumes and self.home else {}
        return saved_settings(self.checkpoint, from_file)

    def layers(self, given: Given) -> list[Layer]:
        """The saved settings that fill in what is not `given`."""
        if self.defaults:
            return [from_config(self.defaults)]
        configs = [self.saved]
        if self.directory and self.is_in_place:  # an edit of the file is applied or refused
            configs.append(self.directory.read_config())
        # A list that is added to, or a length, comes whole from the one source.
        withheld = {key.removesuffix("+") for key in given if key.endswith("+")}
        withheld |= {"run_dir", "ckpt_path", "trainer.default_root_dir"}
        withheld |= set(LENGTH) if given.keys() & set(LENGTH) else set()
        return [
            [
                s
                for s in from_config(config)
                if s.key.startswith(self.takes) and s.key not in withheld
            ]
            for config in configs
        ]


def to_evaluate(given: Given, config_files: list[Path], with_data: bool) -> Start:
    """The checkpoint that is named, or else the best of the run that is, if there is one."""
    directory = _run_dir(given)
    path = _find(given, "ckpt_path", directory)
    if directory and not (path := path or directory.finest):
        raise ValueError(f"{directory.path} holds no checkpoint")
    for file in config_files:
        if not path and file.name == "config.yaml":
            path = RunDirectory(file.parent).finest
    judged_by = ("data.", "seed_everything", *SEARCH_SETTINGS) if with_data else ()
    return Start(path, takes=("problem", "model.policy", "model.cost", *judged_by))


def to_fit(given: Given) -> Iterator[Start]:
    """The starts to try, of which the last is not tentative."""
    directory = _run_dir(given)
    path = _find(given, "ckpt_path", directory)
    if not directory:
        home = RunDirectory.holding(path) if path else None
        if path and home and home.latest and home.latest.samefile(path):
            yield _resuming(given, path, home, is_tentative=True)
        if job := slurm.job_id():
            for older in map(RunDirectory, sorted(root(given).glob(f"slurm_{job}_??????"))):
                if older.latest:  # format 1 named it by a hash of all its settings
                    yield Start(older.latest, older, True, True, defaults=FORMAT_1_DEFAULTS)
            directory = RunDirectory(root(given) / f"slurm_{job}_{_digest(given)}")
    if directory and directory.latest and not (path and _is_in(path, directory)):
        # A file from elsewhere only started the run, and a requeued job must not start over.
        own = _resuming(given, directory.latest, directory)
        if path and _run_of(read_checkpoint(path)) != _run_of(own.checkpoint):
            raise ValueError(f"{directory.path} holds another run than {path}: change --run_dir")
        yield own
    elif path:
        yield _resuming(given, path, directory)
    else:
        yield Start(
            _find(given, "init_weights", directory),
            directory,
            takes=("problem", "model.policy"),
        )


def root(given: Given) -> Path:
    return Path(given.get("trainer.default_root_dir") or "", "lightning_logs")


def _resuming(
    given: Given, path: Path, directory: RunDirectory | None, is_tentative: bool = False
) -> Start:
    start = Start(path, directory, resumes=True, is_tentative=is_tentative)
    if not holds_run(start.checkpoint):
        raise ValueError(f"{path} holds a policy but no run to resume: use --init_weights")
    if given.get("ckpt_path") and given.get("init_weights") not in (
        None,
        start.saved.get("init_weights"),
    ):
        raise ValueError("give --ckpt_path to resume a run or --init_weights for a new one")
    return start


def _run_dir(given: Given) -> RunDirectory | None:
    return RunDirectory(Path(str(given["run_dir"]))) if given.get("run_dir") else None


def _find(given: Given, option: str, directory: RunDirectory | None) -> Path | None:
    name = given.get(option)
    if name in ("last", "best"):
        if not directory:
            raise ValueError(f"the checkpoint {name!r} needs a --run_dir to be found in")
        return directory.last if name == "last" else directory.best
    if name == "pretrained":
        return PROBLEMS.get(str(given.get("problem")), PROBLEMS["tsp"]).pretrained
    return Path(name) if name else None


def _is_in(path: Path, directory: RunDirectory) -> bool:
    return directory.path.resolve() in path.resolve().parents


def _run_of(checkpoint: Checkpoint) -> str | None:
    return checkpoint[KEY].get("progress", {}).get("run")


def _digest(given: Given) -> str:
    """The same after a requeue and after an upgrade, but another for each fit of a job."""
    learning = {key: value for key, value in given.items() if key not in FREE}
    return hashlib.sha256(json.dumps(learning, sort_keys=True).encode()).hexdigest()[:8]
