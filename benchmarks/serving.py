"""What both sides' workers share. It imports neither package."""

import itertools
import json
import logging
import os
import resource
import statistics
import sys
import time
import warnings

import torch


def serve(*functions):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    known = {function.__name__: function for function in (*functions, peak_megabytes)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(known[name](**arguments)), file=answers, flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "limit_val_batches": 0,
}


class StepClock:
    """Mixed into a Callback: the median time between the ends of steps, past the first."""

    def on_train_start(self, *_):
        self.ends = []

    def on_train_batch_end(self, _, module, *__):
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    @property
    def seconds(self):
        return statistics.median(b - a for a, b in itertools.pairwise(self.ends))


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
