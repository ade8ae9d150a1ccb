"""The LightningCLI of `fit`, `validate` and `test`."""

import copy
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from tourgrad.cli import config as configs
from tourgrad.estimators import Estimator
from tourgrad.policies.saving import KEY, PRETRAINED, Checkpoint, read_checkpoint
from tourgrad.runs.directory import RunDirectory
from tourgrad.training.data import TSPDataModule
from tourgrad.training.module import TSPModule
from tourgrad.training.progress_bar import RunProgress

DEFAULT_STEPS = 2000

_SOURCES = ["ckpt_path", "init_weights", "run_dir"]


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
        if not name:
            self.source: Path | None = None
            return None
        run = RunDirectory(Path(run_dir or ""))
        named = {"last": run.last, "best": run.best, "pretrained": PRETRAINED}
        self.source = named.get(name, Path(name))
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
        return self.build_trainer(
            [], logger=False, enable_checkpointing=False, callbacks=None, **unshared
        )

    def build_trainer(self, own_callbacks: list[Any], **changes: Any) -> Trainer:
        settings: dict[str, Any] = {**self.config_init.trainer, **changes}
        given = settings["callbacks"] or []
        callbacks = [*(given if isinstance(given, list) else [given]), *own_callbacks]
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if settings["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(RunProgress())
        settings["callbacks"] = callbacks
        if settings["accelerator"] == "auto" and not torch.cuda.is_available():
            settings["accelerator"] = "cpu"  # Apple's GPUs have no float64
        return Trainer(**settings)

    def settings(self) -> dict[str, Any]:
        """The config that repeats this run, wherever it is kept."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        return {
            key: value for key, value in settings.items() if key not in ("run_dir", "ckpt_path")
        }
