"""`tourgrad compare`."""

import json
import logging
import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, NamedTuple

from tourgrad.analysis.study import DEFAULT_STUDY, Study, run_path
lazy from tourgrad.analysis.plan import Plan
lazy from tourgrad.analysis.report import report
lazy from tourgrad.analysis.runner import Job, own_share, run_jobs
lazy from tourgrad.cli.lightning import TrainingCLI
lazy from tourgrad.cli.processes import quieten
lazy from tourgrad.runs.settings import FORMAT_1_DEFAULTS

_log = logging.getLogger(__name__)


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("--config", type=Path, help="the study; default: a small one, of a few minutes")
    add("--base", type=Path, help="a config of fit for all arms, in place of the study's base")
    add("--out", type=Path, help="the study's directory; default: lightning_logs/compare/NAME")
    add("--jobs", type=int, help="fits at once; default: one for each GPU, or else for each core")
    add("--report", action="store_true", help="train nothing: rebuild the report from the logs")
    add("--target_gap", type=float, help="report the effort to this gap, in percent")
    options = parser.parse_args(arguments)
    if options.jobs is not None and options.jobs < 1:
        raise ValueError(f"--jobs must be at least 1, not {options.jobs}")
    if options.target_gap is not None and not options.target_gap > 0:
        raise ValueError(f"--target_gap must be a positive percentage, not {options.target_gap}")
    source = options.config or DEFAULT_STUDY
    name = (
        options.base.absolute().parent.name if options.base and not options.config else source.stem
    )
    out = options.out or Path("lightning_logs", "compare", name)
    study = Study.read(source, options.base) if options.config or not options.report else None

    plan = Plan.read(out)
    fits, failures = _prepare(study, plan.began_in_format_1) if study else ({}, [])
    if study:
        plan.arms = {arm: fit.settings for arm, fit in fits.items()}
        plan.seeds, plan.target_gap = study.seeds, study.target_gap
    plan.target_gap = options.target_gap or plan.target_gap
    if fits and not options.report:
        out.mkdir(parents=True, exist_ok=True)
        plan.write(out)  # now, so that the report of a study that is cut short is of this version
        failures += _train(fits, plan.seeds, out, options.jobs)
    try:
        outdated = report(out, plan)
        # In an array, another task may not yet have brought them up to date.
        failures += [] if options.report or "SLURM_ARRAY_TASK_ID" in os.environ else outdated
    except ValueError as error:
        failures.append(f"{out}: {error}")
    if failures:
        raise ValueError("\n  ".join(["the study is incomplete.", *failures]))


class _Fit(NamedTuple):
    """An arm, less its seed."""

    arguments: list[str]
    settings: dict[str, Any]
    devices: int


def _prepare(study: Study, began_in_format_1: bool) -> tuple[dict[str, _Fit], list[str]]:
    """The arms that can be trained, and why the others cannot."""
    quieten()
    defaults = [f"--config={json.dumps(FORMAT_1_DEFAULTS)}"] * began_in_format_1
    fits, failures = {}, []
    for arm in study.arms:
        try:
            cli = TrainingCLI("fit", arguments := defaults + study.arguments(arm))
            devices, world_size = cli.devices()
            estimator, data = cli.config_init.estimator, cli.datamodule
            k, updates = estimator.k or data.largest_size, estimator.updates_per_draw
            batches = world_size * cli.config.trainer.accumulate_grad_batches
            arguments += study.budget_arguments(k, batches, data.batch_size, updates)
            fits[arm] = _Fit(arguments, TrainingCLI("fit", arguments).settings(), devices)
        except ValueError as error:
            has_list = any(isinstance(x, list) for x in (study.settings | study.arms[arm]).values())
            failures.append(f"{arm}: {error}" + " (values to try go under grid)" * has_list)
            _log.info(f"{arm}: skipped, {error}")
    return fits, failures


def _train(fits: dict[str, _Fit], seeds: list[int], out: Path, at_once: int | None) -> list[str]:
    jobs = [
        Job(
            f"{arm}, seed {seed}",
            out / run_path(arm, seed),
            [*fit.arguments, f"--seed_everything={seed}"],
        )
        for seed in seeds
        for arm, fit in fits.items()
    ]
    jobs = own_share(jobs)
    if not jobs:
        _log.info("The array has more tasks than the study has fits: this one has none.")
        raise SystemExit
    _log.info(f"Running {len(jobs)} fits. Watch them with: tensorboard --logdir {out}")
    return run_jobs(jobs, at_once, max(fit.devices for fit in fits.values()))
