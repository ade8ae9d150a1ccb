"""A training process among others: Lightning's ranks, and the fits of a study."""

import logging
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import Callable

from lightning_utilities.core.rank_zero import rank_zero_only

from tourgrad.runs.signals import STUDY_PID

_PARENT = "TOURGRAD_PARENT_PID"
_BANNERS = re.compile(
    r"[GTH]PU available|.{0,3}Tip: |(\[rank: \d+\] )?Seed set|`Trainer\.fit` stopped"
    r"|Restor(ing|ed) |Initializing distributed|-{20,}\ndistributed|LOCAL_RANK|SLURM auto"
    r"|Using .* Mixed|Time limit|Loading `train_dataloader`|Running in `fast_dev_run`"
    r"|`Trainer\((limit|val_check|overfit)"
)
_IDLE_WARNINGS = (
    ".*LeafSpec",  # Lightning's own use of a torch class
    "The `srun` command is available",
    "The number of training batches",  # we log across epochs
    ".* does not have many workers",  # the batches are ready
    "Using `DistributedSampler` with the dataloaders",  # ours pads nothing
)


def is_global_zero() -> bool:
    """Whether this process is rank 0, as far as its environment tells before a Trainer exists."""
    return getattr(rank_zero_only, "rank", 0) == 0 and os.environ.get("NODE_RANK", "0") == "0"


def quieten() -> None:
    """Leave out Lightning's banners, and what only rank 0 needs to say."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        for handler in logging.getLogger(name).handlers:
            handler.addFilter(_is_no_banner)
    if not is_global_zero():
        logging.getLogger("tourgrad").setLevel(logging.WARNING)
    for message in _IDLE_WARNINGS:
        warnings.filterwarnings("ignore", message)
    threading.excepthook = _report_unless_os_error


def _is_no_banner(record: logging.LogRecord) -> bool:
    return not _BANNERS.match(record.getMessage())


def _report_unless_os_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands a full disk on to the main one, which reports it."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def follow_parent() -> bool:
    """Whether Lightning started this rank. If so, it now ends when its parent does.

    A fit that `compare` started saves and stops when that has ended.
    """
    if study := os.environ.pop(STUDY_PID, None):
        _after_parent(int(study), lambda: os.kill(os.getpid(), signal.SIGTERM))
    parent = os.environ.get(_PARENT)
    if parent is None or os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_PARENT] = str(os.getpid())
        return False
    _after_parent(int(parent), lambda: os._exit(1))
    return True


def _after_parent(parent: int, action: Callable[[], None]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()
