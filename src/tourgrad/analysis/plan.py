"""Which runs a study's report is of. Its directory may also hold those of earlier versions."""

from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from tourgrad.analysis.logs import Run, read_run
from tourgrad.analysis.study import run_path
from tourgrad.output import write_atomically
from tourgrad.runs.directory import read_mapping
from tourgrad.runs.settings import Config, Length, differences, flatten

_FILE = "report.yaml"
# A setting that came after a run was off in it. That is false or 0, unless it is listed here.
_OFF = {"model.scored_share": 1.0}


@dataclass
class Plan:
    """A study as it last ran, which the directory keeps so that the report can be rebuilt."""

    arms: dict[str, Config]  # each arm's name, as typed, and all its settings
    seeds: list[int]
    target_gap: float | None = None
    began_in_format_1: bool = False

    @classmethod
    def read(cls, directory: Path) -> Plan:
        saved = read_mapping(directory / _FILE, needs=())
        if "arms" in saved:
            return cls(
                saved["arms"],
                saved.get("seeds", []),
                saved.get("target_gap"),
                bool(saved.get("began_in_format_1")),
            )
        # Format 1 kept no record. Each folder is an arm, with the settings of its longest run.
        folders = (config.parent for config in sorted(directory.glob("*/seed */config.yaml")))
        runs = [run for folder in folders if (run := read_run(folder, folder.parent.name))]
        arms = {run.arm: run.config for run in sorted(runs, key=lambda run: Length.of(run.config))}
        return cls(arms, sorted({run.seed for run in runs}), saved.get("target_gap"), bool(runs))

    def write(self, directory: Path) -> None:
        write_atomically(directory / _FILE, yaml.safe_dump(asdict(self), sort_keys=False).encode())

    def runs(self, directory: Path) -> tuple[list[Run], list[str]]:
        """The runs that follow the plan, and a note on each that has other settings."""
        runs, outdated = [], []
        for arm, settings in self.arms.items():
            for seed in self.seeds:
                if run := read_run(directory / run_path(arm, seed), arm):
                    changed = _changes(run.config, settings)
                    outdated += [f"{arm} (seed {seed}) was trained with {changed}"] * bool(changed)
                    runs += [run] * (not changed)
        return runs, outdated


def _changes(had: Config, planned: Config) -> str:
    switched_on = [key for key, value in flatten(planned) if value != _OFF.get(key, 0)]
    changed = differences(had, planned, given=switched_on)
    changed.pop("seed_everything", None)
    if Length.of(had) != Length.of(planned):
        changed["the length"] = (Length.of(had), Length.of(planned))
    return "; ".join(f"{key} {old}, not {new}" for key, (old, new) in changed.items())
