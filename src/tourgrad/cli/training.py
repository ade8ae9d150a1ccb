"""`tourgrad fit`, `validate` and `test`, on LightningCLI."""

import copy
import logging
import shlex
import warnings
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from tourgrad.cli import config as configs
from tourgrad.cli.processes import follow_parent, is_global_zero
from tourgrad.estimators import Estimator
from tourgrad.training.checkpoint import KEY, PRETRAINED, Checkpoint, load_policy, read_checkpoint
from tourgrad.training.checkpointer import Checkpointer
from tourgrad.training.data import TSPDataModule
from tourgrad.training.module import TSPModule
from tourgrad.training.preemption import Preempted
from tourgrad.training.progress_bar import RunProgress, describe_results
from tourgrad.training.run_directory import Length, RunDirectory, slurm_job

DEFAULT_STEPS = 2500

_log = logging.getLogger(__name__)
_SOURCES = ["ckpt_path", "init_weights", "run_dir"]


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    launched_by_lightning = follow_parent()
    quieten()
    try:
        cli = TrainingCLI(parser.prog.split()[-1], arguments, parser.description)
        if cli.command == "fit":
            cli.fit()
        else:
            cli.evaluate()
    except Preempted:
        # Lightning kills rank 0 as soon as one of its children exits with a failure.
        if not launched_by_lightning:
            raise
    except (MisconfigurationException, NotImplementedError) as error:
        raise ValueError(str(error)) from error
    except RuntimeError as error:
        if "gloo" not in str(error):
            raise
        raise ValueError("stopped because another rank has ended") from error


def quieten() -> None:
    """Leave out Lightning's banners, and what only rank 0 needs to say."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if not is_global_zero():
        logging.getLogger("tourgrad").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of a torch class
    warnings.filterwarnings("ignore", "The `srun` command is available")
    warnings.filterwarnings("ignore", "The number of training batches")  # we log across epochs


class TrainingCLI(LightningCLI):
    """Parses and checks the settings of a command, and builds its module and its data."""

    def __init__(self, command: str, arguments: list[str], description: str | None = None) -> None:
        self.command, self._arguments = command, arguments
        super().__init__(
            TSPModule,
            TSPDataModule,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={"num_sanity_val_steps": 0, "enable_model_summary": False},
            parser_class=configs.Parser,
            parser_kwargs={"prog": f"tourgrad {command}", "description": description},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(
            Estimator, "estimator", default={"class_path": "WithoutReplacement"}
        )
        parser.set_defaults({"model.policy": {"class_path": "CompactPolicy"}})
        for name, text in {
            "run_dir": "The run to start or go on with, or whose best checkpoint to evaluate.",
            "ckpt_path": "A checkpoint to resume or evaluate, or last, best or pretrained.",
            "init_weights": "A checkpoint, or pretrained, whose policy a new run starts from.",
        }.items():
            parser.add_argument(f"--{name}", type=str | None, help=text)
        parser.add_argument(
            "--checkpoint_seconds", type=float, default=300, help="The longest time between saves."
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """A checkpoint's settings lie beneath those of config files and the command line."""
        sources = configs.peek(self._arguments, _SOURCES)
        self.config = configs.parse(parser, self._arguments, self._saved_settings(sources))
        if sources != (in_config := {name: self.config[name] for name in _SOURCES}):
            self.config = configs.parse(parser, self._arguments, self._saved_settings(in_config))
        if self.config.model.cost == configs.UNNAMED_COST:
            name = self.checkpoint[KEY]["config"]["model"]["cost"]
            raise ValueError(f"the checkpoint names the cost {name}: allow it with --model.cost")
        trainer = self.config.trainer
        if trainer.accelerator == "auto" and not torch.cuda.is_available():
            trainer.accelerator = "cpu"  # Apple's GPUs have no float64
        if trainer.max_steps == -1 and trainer.max_epochs is None and trainer.max_time is None:
            saved = self.checkpoint[KEY]["config"].get("trainer") if self.config.ckpt_path else None
            for key in ("max_steps", "max_epochs", "max_time"):
                trainer[key] = (saved or {"max_steps": DEFAULT_STEPS}).get(key)

    def _saved_settings(self, sources: dict[str, Any]) -> dict[str, Any] | None:
        name, init_weights, run_dir = (sources[key] for key in _SOURCES)
        if name and init_weights:
            raise ValueError("give --ckpt_path to resume a run or --init_weights for a new one")
        name = name or init_weights or ("best" if run_dir and self.command != "fit" else None)
        if name in ("last", "best") and not run_dir:
            raise ValueError(f"the checkpoint {name!r} needs a --run_dir to be found in")
        named = {key: Path(run_dir or "", "checkpoints", f"{key}.ckpt") for key in ("last", "best")}
        if not name:
            self.source: Path | None = None
            return None
        self.source = (named | {"pretrained": PRETRAINED}).get(name, Path(name))
        self.checkpoint: Checkpoint = read_checkpoint(self.source)
        settings = configs.saved_settings(self.checkpoint)
        if init_weights:
            return {"model": {"policy": settings["model"]["policy"]}}
        if self.command != "fit":
            unused = {"train_file", "predict_file", "grow_from", "compute_optima"}
            unused.add("val_file" if self.command == "test" else "test_file")
            settings["data"] = {k: v for k, v in settings["data"].items() if k not in unused}
        return settings

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            raise ValueError(configs.shorten(str(error))) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        # Building one checks its settings and tells the world size. `fit` builds another.
        unshared = {
            key: copy.deepcopy(self.config_init.trainer[key]) for key in ("strategy", "plugins")
        }
        return self._trainer(
            [], logger=False, enable_checkpointing=False, callbacks=None, **unshared
        )

    def _trainer(self, own_callbacks: list[Any], **changes: Any) -> Trainer:
        settings: dict[str, Any] = {**self.config_init.trainer, **changes}
        given = settings["callbacks"] or []
        callbacks = [*(given if isinstance(given, list) else [given]), *own_callbacks]
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if settings["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(RunProgress())
        settings["callbacks"] = callbacks
        return Trainer(**settings)

    def settings(self) -> dict[str, Any]:
        """The config that repeats this run, wherever it is kept."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        return {
            key: value for key, value in settings.items() if key not in ("run_dir", "ckpt_path")
        }

    def evaluate(self) -> None:
        if not self.source:
            raise ValueError("give --ckpt_path FILE, --ckpt_path pretrained or --run_dir DIR")
        load_policy(self.source, self.model.policy)
        trainer = self._trainer([], logger=self.config_init.trainer.logger or False)
        getattr(trainer, self.command)(self.model, self.datamodule)

    def fit(self) -> None:
        settings, world_size = self.settings(), self.trainer.world_size
        directory = self._directory(settings)
        resume_from = self._resume_from(directory)
        checkpoint = read_checkpoint(resume_from) if resume_from else {}
        directory.check_same_run(settings, world_size)
        if checkpoint and not self._has_more_to_do(checkpoint, settings, directory):
            return
        if is_global_zero():
            directory.lock()
            directory.record(settings, world_size)
        if checkpoint:
            _log.info(f"Resuming {resume_from} at step {checkpoint['global_step']}.")
        elif self.source:
            load_policy(self.source, self.model.policy)
        callbacks = [self.config_init.estimator]
        if self.config.trainer.enable_checkpointing is not False:
            callbacks.append(Checkpointer(directory.checkpoints, self.config.checkpoint_seconds))
        loggers = self._loggers(directory, checkpoint.get("global_step", 0))
        self.trainer = self._trainer(callbacks, logger=loggers, default_root_dir=directory.path)
        try:
            self.trainer.fit(self.model, self.datamodule, ckpt_path=resume_from)
        except Preempted:
            _log.info(
                f"Stopped and saved at step {self.trainer.global_step}. To go on: tourgrad fit "
                + shlex.join(
                    ["--config", str(directory.config_file), "--run_dir", str(directory.path)]
                )
            )
            raise
        self._summarise(directory)

    def _directory(self, settings: dict[str, Any]) -> RunDirectory:
        root = Path(self.config.trainer.default_root_dir or "", "lightning_logs")
        if self.config.run_dir:
            return RunDirectory(Path(self.config.run_dir))
        if job := slurm_job():
            return RunDirectory.of_slurm_job(root, job, settings)
        # The other ranks of a new run neither read nor write its directory.
        return RunDirectory.new(root) if is_global_zero() else RunDirectory(root / "unused")

    def _resume_from(self, directory: RunDirectory) -> Path | None:
        """A run's own last checkpoint wins over one from elsewhere, which only started it."""
        given = self.source if self.config.ckpt_path else None
        if given and "progress" not in self.checkpoint[KEY]:
            raise ValueError(f"{given} holds a policy but no run to resume: use --init_weights")
        is_own = given and directory.path.resolve() in given.resolve().parents
        return directory.last if directory.last.exists() and not is_own else given

    def _has_more_to_do(
        self, checkpoint: Checkpoint, settings: dict[str, Any], directory: RunDirectory
    ) -> bool:
        before, now = Length.of(checkpoint[KEY]["config"]), Length.of(settings)
        step, longer = (
            checkpoint["global_step"],
            now.steps > before.steps or now.seconds > before.seconds,
        )
        if step >= now.steps or (checkpoint.get("finished") and not longer):
            results = describe_results(step, checkpoint[KEY]["results"])
            _log.info(f"The run is already finished: {results}. Give it a longer length to go on.")
            return False
        if longer:
            _log.info(f"The run grows from {before} to {now}: its schedules are stretched.")
        return True

    def _loggers(self, directory: RunDirectory, step: int) -> list[Logger] | bool:
        given = self.config_init.trainer.logger
        if given is False:
            return False
        # TensorBoard drops what an interrupted attempt logged after its last checkpoint.
        own = TensorBoardLogger(
            directory.path, "", "", default_hp_metric=False, purge_step=step + 1
        )
        others = [] if given in (None, True) else given
        return [own, *(others if isinstance(others, list) else [others])]

    def _summarise(self, directory: RunDirectory) -> None:
        if not self.trainer.is_global_zero:
            return
        progress, path = self.model.progress, shlex.quote(str(directory.path))
        print(
            f"Finished: {describe_results(self.trainer.global_step, self.model.results)}, after "
            f"{progress.instances:,} instances and {progress.tours:,} tours in "
            f"{progress.seconds:.0f} s.\n"
            f"The run is in {directory.path}\n"
            f"  curves:  tensorboard --logdir {path}\n"
            f"  test:    tourgrad test --run_dir {path}\n"
            f"  solve:   tourgrad solve FILE --checkpoint {shlex.quote(str(directory.best))}"
        )
