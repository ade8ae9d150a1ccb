"""`tourgrad compare`."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from tourgrad.analysis.study import DEFAULT_STUDY, Study, folder_name

_log = logging.getLogger(__name__)


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("--config", type=Path, help="the study; default: a small one, of a few minutes")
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
    out = options.out or Path("lightning_logs", "compare", source.stem)
    study = Study.read(source) if options.config or not options.report else None
    failures = [] if options.report or study is None else _train(study, out, options.jobs)

    from tourgrad.analysis.report import last_target, report

    try:
        report(out, options.target_gap or (study.target_gap if study else last_target(out)))
    except ValueError as error:
        failures.append(f"{out}: {error}")
    if failures:
        raise ValueError("\n  ".join(["the study is incomplete.", *failures]))


def _train(study: Study, out: Path, at_once: int | None) -> list[str]:
    from tourgrad.analysis.runner import Job, own_share, run_jobs
    from tourgrad.cli.lightning import TrainingCLI
    from tourgrad.cli.training import quieten

    quieten()
    arms, failures, devices = {}, [], 1
    for arm in study.arms:
        try:
            cli = TrainingCLI("fit", study.arguments(arm))
            k = cli.config_init.estimator.k or cli.datamodule.largest_size
            batches = cli.trainer.world_size * cli.config.trainer.accumulate_grad_batches
            arms[arm] = study.arguments(arm) + study.budget_arguments(k, batches)
            devices = max(devices, cli.trainer.num_devices)
        except ValueError as error:
            failures.append(f"{arm}: {error}")
            _log.info(f"{arm}: skipped, {error}")
    jobs = [
        Job(
            f"{arm}, seed {seed}",
            out / folder_name(arm) / f"seed {seed}",
            [*arguments, f"--seed_everything={seed}"],
        )
        for seed in study.seeds
        for arm, arguments in arms.items()
    ]
    jobs = own_share(jobs)
    if not jobs and not failures:
        _log.info("The array has more tasks than the study has fits: this one has none.")
        raise SystemExit
    _log.info(f"Running {len(jobs)} fits. Watch them with: tensorboard --logdir {out}")
    return failures + run_jobs(jobs, at_once, devices)
