"""`tourgrad fit`, and the way to the other commands of Lightning's."""

import contextlib
import logging
import math
import re
import shlex
from argparse import ArgumentParser

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import distributed

from tourgrad.cli import layers, starts, trust
from tourgrad.cli.evaluating import evaluate
from tourgrad.cli.lightning import TrainingCLI
from tourgrad.cli.options import PROBLEMS
from tourgrad.cli.processes import follow_parent, is_global_zero, quieten
from tourgrad.cli.progress_bar import describe_results
from tourgrad.cli.trainer import listed
from tourgrad.policies.saving import KEY
from tourgrad.runs.checkpointer import Checkpointer
from tourgrad.runs.directory import RunDirectory
from tourgrad.runs.settings import Config, KeepSettings, Length, saved_world_size
from tourgrad.runs.signals import Preempted
from tourgrad.training.file_data import FileDataModule

_log = logging.getLogger(__name__)


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    launched_by_lightning = follow_parent()
    quieten()
    try:
        cli = TrainingCLI(parser.prog.split()[-1], arguments, parser.description)
        torch.set_float32_matmul_precision(cli.config.matmul_precision)
        if cli.command != "fit":
            evaluate(cli)
        elif cli.config.trainer.fast_dev_run:
            _try_out(cli)
        else:
            _fit(cli)
        if distributed.is_initialized():  # a rank may abort if its group ends with the interpreter
            distributed.barrier()
            distributed.destroy_process_group()
    except Preempted:
        # Lightning kills rank 0 as soon as one of its children exits with a failure.
        if not launched_by_lightning:
            raise
    except (MisconfigurationException, NotImplementedError) as error:
        raise ValueError(str(error)) from error
    except RuntimeError as error:
        if not re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
            raise
        raise ValueError("stopped because another rank has ended") from error


def _try_out(cli: TrainingCLI) -> None:
    trainer = cli.build_trainer([cli.config_init.estimator], logger=False)
    trainer.fit(cli.model, datamodule=cli.datamodule)
    _log.info("fast_dev_run went through. Nothing was saved.")


def _fit(cli: TrainingCLI) -> None:
    start, settings, (_, world_size) = cli.start, cli.settings(), cli.devices()
    if start.is_in_place:
        _check_same_run(cli, world_size)
    elif start.resumes:
        _check_fork(cli)
    if start.resumes and not _has_more_to_do(start, settings):
        return
    # The other ranks of a new run neither read nor write its directory.
    root = starts.root(cli.given)
    directory = start.directory or (
        RunDirectory.new(root) if is_global_zero() else RunDirectory(root)
    )
    step = start.checkpoint["global_step"] if start.resumes else 0
    callbacks: list[Callback] = [cli.config_init.estimator, KeepSettings(settings)]
    if cli.config.trainer.enable_checkpointing is not False:
        callbacks.append(Checkpointer(directory.checkpoints, cli.config.checkpoint_seconds))
    loggers = _loggers(cli, directory, step)
    trainer = cli.build_trainer(callbacks, logger=loggers, default_root_dir=directory.path)
    with contextlib.ExitStack() as claim:
        if is_global_zero():
            directory.claim(settings, world_size)
            claim.callback(directory.release)
            if start.resumes and start.home and not start.is_in_place:
                directory.copy_curves(start.home)
        if start.resumes:
            _log.info(f"Resuming {start.path} at step {step}.")
        try:
            resumed = start.path if start.resumes else None
            trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=resumed)
        except Preempted:
            again = _command("fit", "--config", directory.config_file, "--run_dir", directory.path)
            _log.info(f"Stopped and saved at step {trainer.global_step}. To go on: {again}")
            raise
    if trainer.is_global_zero:
        _summarise(cli, trainer, directory)


def _check_same_run(cli: TrainingCLI, world_size: int) -> None:
    start = cli.start
    assert start.directory
    if changed := cli.changes(world_size):
        lines = "".join(f"\n  {key}: {old} -> {new}" for key, (old, new) in changed.items())
        raise ValueError(
            f"{start.directory.path} holds a run with other settings than the command and its "
            f"config.yaml give. Undo these changes, or choose another --run_dir:{lines}"
        )
    if isinstance(cli.datamodule, FileDataModule):
        cli.datamodule.check_same_files(start.checkpoint.get(type(cli.datamodule).__qualname__, {}))
    before = saved_world_size(start.checkpoint) or start.directory.read_world_size() or world_size
    if before != world_size:
        old, new = (
            before * start.saved["data"]["batch_size"],
            world_size * cli.datamodule.batch_size,
        )
        _log.info(f"Devices: {before} -> {world_size}. Global batch: {old} -> {new}.")


def _check_fork(cli: TrainingCLI) -> None:
    """Other settings may change, but the checkpoint's state would override these."""
    held = ("optimizer", "lr_scheduler", "seed_everything")
    if changed := [key for key in cli.changes(world_size=None) if key.startswith(held)]:
        raise ValueError(
            f"{cli.start.path} holds the run's own {changed[0].removesuffix('.class_path')}: "
            "to change it, start a new run with --init_weights"
        )


def _has_more_to_do(start: starts.Start, settings: Config) -> bool:
    before, now = Length.of(start.saved), Length.of(settings)
    step = start.checkpoint["global_step"]
    if step >= now.steps or (start.checkpoint.get("finished") and not now.exceeds(before)):
        results = describe_results(step, start.checkpoint[KEY]["progress"]["results"])
        endless = min(before) == math.inf
        advice = "start a new run with --init_weights" if endless else "give it a longer length"
        _log.info(f"The run is already finished: {results}. To go on, {advice}.")
        return False
    if now.exceeds(before):
        _log.info(f"The run grows from {before} to {now}: the default schedules are stretched.")
    return True


def _loggers(cli: TrainingCLI, directory: RunDirectory, step: int) -> list[Logger] | bool:
    given = cli.config_init.trainer.logger
    if given is False:
        return False
    # TensorBoard drops what an interrupted attempt logged after its last checkpoint.
    purge = step + 1 if step else 0
    own = TensorBoardLogger(directory.path, "", "", default_hp_metric=False, purge_step=purge)
    return [own, *([] if given is True else listed(given))]


def _summarise(cli: TrainingCLI, trainer: Trainer, directory: RunDirectory) -> None:
    progress, step, data = cli.model.progress, trainer.global_step, cli.datamodule
    skipped = f" {progress.skipped_updates:,} updates were skipped." * bool(
        progress.skipped_updates
    )
    print(
        f"Finished: {describe_results(step, progress.results)}, after {progress.instances:,} "
        f"instances and {progress.tours:,} tours in {progress.seconds:.0f} s.{skipped}\n"
        f"The run is in {directory.path}"
    )
    is_plain = all(map(trust.is_inert, layers.from_config(cli.settings())))
    config = [] if is_plain else ["--config", directory.config_file]  # allows the user's classes
    commands = {"curves": shlex.join(["tensorboard", "--logdir", str(directory.path)])}
    if checkpoint := directory.finest:
        own = [*config, "--run_dir", directory.path]
        judge = "test" if getattr(data, "has_test_set", True) else "validate"
        commands[judge] = _command(judge, *own)
        if cli.config.problem in (None, *PROBLEMS):
            commands["solve"] = _command("solve", "FILE", *config, "--checkpoint", checkpoint)
        commands["gradients"] = _command("gradients", "--config", directory.config_file)
        if longer := _longer(cli):
            commands["go on"] = _command("fit", *own, *longer)
    commands["compare"] = _command("compare", "--base", directory.config_file)
    print("\n".join(f"  {name + ':':<11}{command}" for name, command in commands.items()))


def _longer(cli: TrainingCLI) -> list[str]:
    """The options that double the run's limits."""
    limits = {name: cli.config.trainer[name] or 0 for name in ("max_steps", "max_epochs")}
    options = [f"--trainer.{name}={2 * limit}" for name, limit in limits.items() if limit > 0]
    if cli.config.trainer.max_time is not None:
        options.append(
            f"--trainer.max_time={{seconds: {2 * Length.of(cli.settings()).seconds:.0f}}}"
        )
    return options


def _command(*words: object) -> str:
    return shlex.join(["tourgrad", *map(str, words)])
