"""The LightningCLI that turns a command's settings into a module, its data and a Trainer."""

import argparse
import copy
import enum
import re
from types import MethodType
from typing import Any

import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI, instantiate_class
from torch import nn

from tourgrad.arguments import build
from tourgrad.cli import layers, starts, trust
from tourgrad.cli.options import PROBLEMS, Parser, add_options
from tourgrad.cli.trainer import build_trainer, listed
from tourgrad.policies.saving import restore_policy
from tourgrad.runs.settings import Config, Length, differences, saved_world_size, seconds_in
from tourgrad.solving.search import Decode, Search
from tourgrad.training.data import DEFAULT_SIZE, StreamDataModule
from tourgrad.training.module import PolicyModule
from tourgrad.training.recipe import default_recipe

_SIZES = ("data.num_cities", "data.num_customers")
_RANDOM_INSTANCES = (*_SIZES, "data.layout")
_FILES = ("data.train_file", "data.val_file", "data.test_file")
_OWN_OPTIMIZER = {
    "optimizer": ("model.optimizer", "model.learning_rate", "model.schedule"),
    "lr_scheduler": ("model.schedule",),
}
# What each command has no use for, though a run's config.yaml holds it.
_UNUSED = {
    "fit": (),
    "validate": ("estimator", "optimizer", "lr_scheduler", "init_weights", "data.test_file"),
    "test": ("estimator", "optimizer", "lr_scheduler", "init_weights", "data.val_file"),
    "predict": ("estimator", "optimizer", "lr_scheduler", "init_weights", *_FILES),
    "gradients": ("estimator", "optimizer", "lr_scheduler", "trainer.", "data.test_file"),
    "solve": ("estimator", "optimizer", "lr_scheduler", "trainer.", "data."),
}


class TrainingCLI(LightningCLI):
    """Parses and checks the settings of a command, and builds its module and its data."""

    model: PolicyModule
    datamodule: StreamDataModule

    def __init__(self, command: str, arguments: list[str], description: str | None = None) -> None:
        self.command = command
        self._layers, self._flags, files = layers.from_arguments(arguments)
        self.given = layers.values(layers.merge(self._layers))
        with_data = command in ("validate", "test", "predict")
        self._starts = (
            starts.to_fit(self.given)
            if command == "fit"
            else [starts.to_evaluate(self.given, files, with_data)]
        )
        super().__init__(
            save_config_callback=None,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={
                "prog": f"tourgrad {command}",
                "description": description,
                "exit_on_error": False,
                "allow_abbrev": False,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def setup_parser(self, add_subcommands: bool, main_kwargs: Any, subparser_kwargs: Any) -> None:
        """The options depend on the problem, which a checkpoint may name: see `_parse`."""
        self._new_parser = lambda: self.init_parser(**main_kwargs)
        self.parser = self._new_parser()

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        for start in self._starts:
            self.start = start
            self._parse()
            if not (self.start.is_tentative and self.changes(world_size=None)):
                return

    def _parse(self) -> None:
        """A checkpoint's settings lie beneath those of config files and the command line."""
        stack = [*self.start.layers(self.given), *self._layers]
        problem = str(layers.values(layers.merge(stack)).get("problem") or "tsp")
        if problem == "tourgrad.BlackBox":
            raise ValueError("the checkpoint was trained on a bare cost: only Python can use it")
        _check_problem(problem, self.start)
        defaults = {
            "estimator": "WithoutReplacement",
            "model.policy": PROBLEMS[problem].policy if problem in PROBLEMS else None,
        }
        stack.insert(0, [layers.Setting(key, value) for key, value in defaults.items()])
        to_random = {} if self.command == "fit" else dict.fromkeys(_RANDOM_INSTANCES, _FILES)
        merged = layers.merge(stack, _OWN_OPTIMIZER | to_random)
        _check_split(self.command, merged)
        _check_classes_named(layers.values(merged))
        merged = [s for s in merged if not s.key.startswith(_UNUSED[self.command])]
        trust.check_saved(merged)
        _check_one_optimizer(layers.values(merged))
        self.parser = self._new_parser()
        self.add_default_arguments_to_parser(self.parser)
        add_options(self.parser, problem, self.command)
        try:
            self.config = self.parser.parse_args([s.option for s in merged] + self._flags)
        except argparse.ArgumentError as error:
            raise ValueError(_shorten(str(error))) from error
        if self.command == "fit":
            self._settle_defaults()
        elif problem in PROBLEMS:
            self._leave_out_training_data()

    def _settle_defaults(self) -> None:
        """Write out the defaults that depend on other settings, so that a run keeps its own."""
        config = self.config
        model, trainer = config.model, config.trainer
        for name, value in default_recipe(model.optimizer, bool(config.init_weights)).items():
            model[name] = value if model[name] is None else model[name]
        if trainer.max_steps == -1 and trainer.max_epochs is None and trainer.max_time is None:
            trainer.max_steps = int(config.default_steps)
        for size in (key for key in _SIZES if key in config and not config.data.train_file):
            config[size] = DEFAULT_SIZE if config[size] is None else config[size]
        for callback in listed(trainer.callbacks):  # the parser cannot write out Timer's own enum
            if isinstance(interval := callback.get("init_args.interval"), enum.Enum):
                callback.init_args.interval = interval.value
        if config.seed_everything is True and self.start.resumes:
            config.seed_everything = self.start.saved["seed_everything"]

    def _leave_out_training_data(self) -> None:
        config, data = self.config, self.config.data

        def unless_given(*keys: str, off: Any = None) -> None:
            for key in (key for key in keys if key in config and key not in self.given):
                config[key] = off

        data.grow_from = None
        if self.command != "predict" and "predict_file" in data:
            data.predict_file = None
        unless_given("data.compute_optima", "data.compute_references", off=False)
        has_size = any(map(config.get, _SIZES))
        if data.val_file or data.test_file or (self.command == "test" and has_size):
            data.train_file = None
        if not any(map(config.get, _FILES)):
            unless_given("data.columns", "data.optima", "data.file_capacity")

    def instantiate_classes(self) -> None:
        recording = [(build, nn.Module, True)]  # so that a user's class has its arguments saved
        try:
            self.config_init = self.parser.instantiate(self.config, instantiators=recording)
        except ValueError as error:
            raise ValueError(_shorten(str(error))) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.model.search = _search(self.config)
        if self.start.path and not self.start.resumes:
            restore_policy(self.start.checkpoint, self.model.policy)
        if self.config.get("optimizer") or self.config.get("lr_scheduler"):
            given = [self.config.get(key) for key in ("optimizer", "lr_scheduler")]
            vars(self.model)["configure_optimizers"] = MethodType(_configuring(*given), self.model)

    def build_trainer(self, own_callbacks: list[Callback], **changes: Any) -> Trainer:
        return build_trainer({**self.config_init.trainer, **changes}, own_callbacks)

    def devices(self) -> tuple[int, int]:
        """The ranks of this node, and of all nodes. Asking also checks the Trainer's settings."""
        unshared = {k: copy.deepcopy(self.config_init.trainer[k]) for k in ("strategy", "plugins")}
        quiet = {
            "logger": False,
            "enable_checkpointing": False,
            "callbacks": None,
            "profiler": None,
        }
        trainer = self.build_trainer([], **quiet, **unshared)
        return trainer.num_devices, trainer.world_size

    def settings(self) -> Config:
        """The config that repeats this run, wherever it is kept."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        if (max_time := self.config.trainer.max_time) is not None:  # its dump cannot be read back
            settings["trainer"]["max_time"] = {"seconds": round(seconds_in(max_time))}
        for option, replaced in _OWN_OPTIMIZER.items():
            for key in replaced if settings.get(option) else ():
                settings["model"].pop(key.removeprefix("model."), None)
        unset = [key for key in ("problem", *_OWN_OPTIMIZER) if settings.get(key) in (None, "tsp")]
        left_out = ("run_dir", "ckpt_path", "default_steps", *unset)
        return {k: v for k, v in settings.items() if k not in left_out}

    def changes(self, world_size: int | None) -> dict[str, tuple[Any, Any]]:
        """How the settings differ from those of the run that is resumed, other than by growing."""
        old, new, home = self.start.saved, self.settings(), self.start.home
        written = home.read_world_size() if home else None
        before = saved_world_size(self.start.checkpoint) or written or world_size or 1
        given = [key for name in self.given for key in (name.rstrip("+"), f"{name}.class_path")]
        changed = differences(old, new, given, (before, world_size or before))
        if Length.of(old).exceeds(Length.of(new)):
            changed["the length"] = (Length.of(old), Length.of(new))
        return changed


def _search(config: Any) -> Search:
    implied: Decode = "regions" if config.rounds else "beam" if config.width else "greedy"
    seed = int(config.seed_everything)
    return Search(config.decode or implied, config.width, config.symmetries, seed, config.rounds)


def _configuring(optimizer_spec: Any, scheduler_spec: Any) -> Any:
    """A `configure_optimizers` as any LightningCLI's, but with our optimiser as the default."""

    def configure_optimizers(module: PolicyModule) -> Any:
        if optimizer_spec:
            optimizer = instantiate_class(module.parameters(), optimizer_spec.as_dict())
        else:
            optimizer = module.default_optimizer()
        scheduler = scheduler_spec and instantiate_class(optimizer, scheduler_spec.as_dict())
        return LightningCLI.configure_optimizers(module, optimizer, scheduler)

    return configure_optimizers


def _check_problem(problem: str, start: starts.Start) -> None:
    if "." not in problem and problem.lower() in PROBLEMS.keys() - {problem}:
        raise ValueError(f"--problem={problem} is spelt {problem.lower()}")
    saved = start.saved.get("problem") or "tsp"
    if start.path and problem in PROBLEMS and saved in list(PROBLEMS) and saved != problem:
        raise ValueError(f"{start.path} is for the problem {saved}, not {problem}")


def _check_split(command: str, settings: layers.Layer) -> None:
    """A file that is typed for another split alone was surely meant for this one."""
    own = {"validate": "val", "test": "test", "predict": "predict"}.get(command)
    typed = {setting.key for setting in settings if not setting.is_bundled}
    for other in ("val", "test", "predict") if own and f"data.{own}_file" not in typed else ():
        if f"data.{other}_file" in typed:
            raise ValueError(f"{command} reads --data.{own}_file, not --data.{other}_file")


def _check_classes_named(settings: dict[str, Any]) -> None:
    for owner in ("model.policy", "optimizer", "lr_scheduler"):
        for key in settings if not settings.get(owner) else ():
            if key.startswith(f"{owner}."):
                raise ValueError(f"{key} is an argument of --{owner}: name its class")


def _check_one_optimizer(settings: dict[str, Any]) -> None:
    for option, replaced in _OWN_OPTIMIZER.items():
        for key in replaced:
            if settings.get(option) and settings.get(key) is not None:
                raise ValueError(f"--{option} replaces {key}: give only one, or use --{option}.*")


def _shorten(message: str) -> str:
    """An error of jsonargparse 5 or 4 in one line, without the lines that name no cause."""
    noise = r"Expected a path but|Subtype errors:|Known subclasses:|Source: command line"
    noise += r"|Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>"
    lines = (line.strip(" -") for line in message.splitlines() if not re.search(noise, line))
    return " ".join(filter(None, lines))
