"""`tourgrad fit`, `validate` and `test`."""

import logging
import re
import shlex
import threading
import warnings
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from tourgrad.cli.lightning import TrainingCLI
from tourgrad.cli.processes import follow_parent, is_global_zero
from tourgrad.policies.saving import KEY, Checkpoint, load_policy, read_checkpoint
from tourgrad.runs.checkpointer import Checkpointer
from tourgrad.runs.directory import Length, RunDirectory, slurm_job
from tourgrad.runs.signals import Preempted
from tourgrad.training.progress_bar import describe_results

_log = logging.getLogger(__name__)


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    launched_by_lightning = follow_parent()
    quieten()
    try:
        cli = TrainingCLI(parser.prog.split()[-1], arguments, parser.description)
        if cli.command == "fit":
            _fit(cli)
        else:
            _evaluate(cli)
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


def quieten() -> None:
    """Leave out Lightning's banners, and what only rank 0 needs to say."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if not is_global_zero():
        logging.getLogger("tourgrad").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of a torch class
    warnings.filterwarnings("ignore", "The `srun` command is available")
    warnings.filterwarnings("ignore", "The number of training batches")  # we log across epochs
    threading.excepthook = _report_unless_os_error


def _report_unless_os_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands a full disk on to the main one, which reports it."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def _evaluate(cli: TrainingCLI) -> None:
    if not cli.source:
        raise ValueError("give --ckpt_path FILE, --ckpt_path pretrained or --run_dir DIR")
    load_policy(cli.source, cli.model.policy)
    trainer = cli.build_trainer([], logger=cli.config_init.trainer.logger or False)
    getattr(trainer, cli.command)(cli.model, cli.datamodule)


def _fit(cli: TrainingCLI) -> None:
    settings, world_size = cli.settings(), cli.trainer.world_size
    directory = _directory(cli, settings)
    resume_from = _resume_from(cli, directory)
    checkpoint = read_checkpoint(resume_from) if resume_from else {}
    directory.check_same_run(settings, world_size)
    if checkpoint and not _has_more_to_do(checkpoint, settings):
        return
    if is_global_zero():
        directory.lock()
        directory.record(settings, world_size)
    if checkpoint:
        _log.info(f"Resuming {resume_from} at step {checkpoint['global_step']}.")
    elif cli.source:
        load_policy(cli.source, cli.model.policy)
    callbacks = [cli.config_init.estimator]
    if cli.config.trainer.enable_checkpointing is not False:
        callbacks.append(Checkpointer(directory.checkpoints, cli.config.checkpoint_seconds))
    loggers = _loggers(cli, directory, checkpoint.get("global_step", 0))
    cli.trainer = cli.build_trainer(callbacks, logger=loggers, default_root_dir=directory.path)
    try:
        cli.trainer.fit(cli.model, cli.datamodule, ckpt_path=resume_from)
    except Preempted:
        _log.info(
            f"Stopped and saved at step {cli.trainer.global_step}. To go on: tourgrad fit "
            + shlex.join(["--config", str(directory.config_file), "--run_dir", str(directory.path)])
        )
        raise
    _summarise(cli, directory)


def _directory(cli: TrainingCLI, settings: dict[str, Any]) -> RunDirectory:
    root = Path(cli.config.trainer.default_root_dir or "", "lightning_logs")
    if cli.config.run_dir:
        return RunDirectory(Path(cli.config.run_dir))
    if job := slurm_job():
        return RunDirectory.of_slurm_job(root, job, settings)
    # The other ranks of a new run neither read nor write its directory.
    return RunDirectory.new(root) if is_global_zero() else RunDirectory(root / "unused")


def _resume_from(cli: TrainingCLI, directory: RunDirectory) -> Path | None:
    """A run's own last checkpoint wins over one from elsewhere, which only started it."""
    given = cli.source if cli.config.ckpt_path else None
    if given and "progress" not in cli.checkpoint[KEY]:
        raise ValueError(f"{given} holds a policy but no run to resume: use --init_weights")
    is_own = given and directory.path.resolve() in given.resolve().parents
    return directory.last if directory.last.exists() and not is_own else given


def _has_more_to_do(checkpoint: Checkpoint, settings: dict[str, Any]) -> bool:
    before, now = Length.of(checkpoint[KEY]["config"]), Length.of(settings)
    step = checkpoint["global_step"]
    longer = now.steps > before.steps or now.seconds > before.seconds
    if step >= now.steps or (checkpoint.get("finished") and not longer):
        results = describe_results(step, checkpoint[KEY]["results"])
        _log.info(f"The run is already finished: {results}. Give it a longer length to go on.")
        return False
    if longer:
        _log.info(f"The run grows from {before} to {now}: its schedules are stretched.")
    return True


def _loggers(cli: TrainingCLI, directory: RunDirectory, step: int) -> list[Logger] | bool:
    given = cli.config_init.trainer.logger
    if given is False:
        return False
    # TensorBoard drops what an interrupted attempt logged after its last checkpoint.
    own = TensorBoardLogger(directory.path, "", "", default_hp_metric=False, purge_step=step + 1)
    others = [] if given in (None, True) else given
    return [own, *(others if isinstance(others, list) else [others])]


def _summarise(cli: TrainingCLI, directory: RunDirectory) -> None:
    if not cli.trainer.is_global_zero:
        return
    progress, path = cli.model.progress, shlex.quote(str(directory.path))
    print(
        f"Finished: {describe_results(cli.trainer.global_step, cli.model.results)}, after "
        f"{progress.instances:,} instances and {progress.tours:,} tours in "
        f"{progress.seconds:.0f} s.\n"
        f"The run is in {directory.path}\n"
        f"  curves:  tensorboard --logdir {path}\n"
        f"  test:    tourgrad test --run_dir {path}\n"
        f"  solve:   tourgrad solve FILE --checkpoint {shlex.quote(str(directory.best))}"
    )
