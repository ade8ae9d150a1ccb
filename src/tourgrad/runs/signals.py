"""Signals, turned into one decision that all ranks take at the same step."""

import signal
import threading
import time
from typing import Any

import torch
from pytorch_lightning import Trainer

from tourgrad.ranks import sum_over_ranks

UNFINISHED = 75  # EX_TEMPFAIL: the same command goes on with the run
STUDY_PID = "TOURGRAD_STUDY_PID"  # names the process whose end is a signal to stop

SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)
]
_SECONDS_BETWEEN_POLLS = 0.25


class Preempted(SystemExit):
    """The run was stopped by a signal, and is saved."""

    def __init__(self) -> None:
        super().__init__(UNFINISHED)


class Watch:
    """Notes signals, and tells all ranks alike when to stop or to save.

    Agreeing makes a GPU wait, so ranks do it only a few times a second, at a step that they fixed
    the time before.
    """

    def __init__(self, save_every_seconds: float) -> None:
        self._save_every_seconds = save_every_seconds
        self._signalled, self._signalled_at = False, 0.0
        self._handlers: dict[int, Any] = {}
        self._trainer: Trainer | None = None
        self._saved_at = self._polled_at = time.monotonic()
        self._steps_between_polls = self._steps_to_poll = 1

    def listen(self, trainer: Trainer) -> None:
        """Replace Lightning's handlers, which save nothing or hang the other ranks."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in SIGNALS:
            self._handlers.setdefault(number, signal.signal(number, self._note))
        self._trainer = trainer
        _disarm_lightning(trainer)

    def stop_listening(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self._trainer:
            _rearm_lightning(self._trainer)
        self._trainer, self._signalled = None, False

    def _note(self, number: int, _frame: Any) -> None:
        now = time.monotonic()
        # A launcher may pass one Ctrl-C on at once. A later one is the user's, who will not wait.
        if number == signal.SIGINT and self._signalled and now > self._signalled_at + 2:
            raise KeyboardInterrupt
        if not self._signalled:
            self._signalled, self._signalled_at = True, now

    def saved(self) -> None:
        self._saved_at = time.monotonic()

    def poll(self, trainer: Trainer) -> tuple[bool, bool]:
        """Whether to stop, and whether a save is due. Every rank calls this after every step."""
        now = time.monotonic()
        due = now - self._saved_at >= self._save_every_seconds
        if trainer.world_size == 1:
            return self._signalled, due
        self._steps_to_poll -= 1
        if self._steps_to_poll:
            return False, False
        step_seconds = (now - self._polled_at) / self._steps_between_polls
        votes = torch.tensor(
            [self._signalled, due, step_seconds], device=trainer.strategy.root_device
        )
        stop, save, total_seconds = sum_over_ranks(votes).tolist()
        steps = int(_SECONDS_BETWEEN_POLLS * trainer.world_size / total_seconds)
        self._steps_between_polls = self._steps_to_poll = max(steps, 1)
        self._polled_at = now
        return stop > 0, save > 0


# The only uses of Lightning's private names. It has no setting for either.
def _disarm_lightning(trainer: Trainer) -> None:
    trainer._signal_connector.received_sigterm = False  # we noted it too
    # Its own check for a signal would cost each step a broadcast and a host sync.
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None


def _rearm_lightning(trainer: Trainer) -> None:
    del vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"]
