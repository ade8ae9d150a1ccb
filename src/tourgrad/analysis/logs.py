"""A study's learning curves, read back from its runs' configs and event files."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tourgrad.runs.directory import RunDirectory
from tourgrad.runs.settings import Config

GAP, COST = "val/gap_percent", "val/cost"
AXES = ("steps", "instances", "tours", "seconds")


@dataclass
class Run:
    arm: str
    seed: int
    estimator: str
    k: int | None
    finished: bool
    curves: dict[str, NDArray[np.float64]]  # each of AXES, COST and perhaps GAP, by validation
    config: Config = field(default_factory=dict)


def read_run(directory: Path, arm: str = "") -> Run | None:
    """The run in `directory`, if it has been validated yet."""
    if not (config := RunDirectory(directory).read_config()):
        return None
    events = EventAccumulator(str(directory), size_guidance={"scalars": 0}).Reload()
    scalars = {
        tag: {event.step: event.value for event in events.Scalars(tag)}
        for tag in events.Tags()["scalars"]
    }
    steps = sorted(scalars.get(COST, {}).keys() & scalars.get("progress/fraction", {}).keys())
    if not steps:
        return None
    tags = {COST: COST, GAP: GAP} | {axis: f"progress/{axis}" for axis in AXES[1:]}
    curves = {
        name: np.array([scalars[tag][step] for step in steps])
        for name, tag in tags.items()
        if tag in scalars
    }
    return Run(
        arm=arm,
        seed=config["seed_everything"],
        estimator=config["estimator"]["class_path"].rpartition(".")[2],
        k=config["estimator"].get("init_args", {}).get("k"),
        finished=scalars["progress/fraction"][steps[-1]] == 1,
        curves=curves | {"steps": np.array(steps, dtype=np.float64)},
        config=config,
    )
