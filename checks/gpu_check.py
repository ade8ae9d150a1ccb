"""Give a verdict on training with this machine's GPU, in under 10 minutes and with no network."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import probe
import torch

import tourgrad

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570  # for all parts together
H100_BYTES = 80e9
K = 16


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Fit(NamedTuple):
    device: str
    ranks: int
    gaps: list[float]
    first_step_seconds: float
    step_seconds: float
    peak_gigabytes: float | None


class Result(NamedTuple):
    part: str
    outcome: str  # passed, failed or skipped
    seconds: float
    lines: list[str]


def require_learning(fit: Fit, reference: Fit) -> None:
    """The gap must fall, to at most half as much again as the reference's, plus 0.3 points."""
    limit = 1.5 * reference.gaps[-1] + 0.3
    if not fit.gaps[-1] < fit.gaps[0]:
        raise Failed("The gap did not fall.")
    if not fit.gaps[-1] <= limit:
        raise Failed(f"The gap ended above {limit:.2f}%.")


def describe(name: str, fit: Fit) -> str:
    return f"{name}: validation gaps of {', '.join(f'{gap:.2f}%' for gap in fit.gaps)}."


@dataclass
class Check:
    """Each part yields the lines of its report, and raises if it fails or does not apply."""

    device: str  # cuda, or cpu for a rehearsal
    scratch: Path
    deadline: float
    on_cpu: Fit | None = None

    def tests(self) -> Iterator[str]:
        results = self.scratch / "tests.xml"
        chosen = "gpu" if self.device == "cuda" else "not gpu"
        files = [ROOT / "tests" / name for name in ("test_device.py", "test_gpu.py")]
        options = ["-q", "--tb=short", "--show-capture=no", f"--junitxml={results}"]
        self.run("pytest", *files, "-m", f"{chosen} and not slow", *options)
        counts = ElementTree.parse(results).getroot()[0].attrib
        if int(counts["skipped"]):
            raise Failed(f"{counts['skipped']} of {counts['tests']} tests were skipped.")
        yield f"{counts['tests']} tests passed."

    def learning(self) -> Iterator[str]:
        yield describe("On the CPU in float32", self.reference())
        fit = self.fit(*self.short_run())
        yield describe(f"On {self.device} in bf16", fit)
        require_learning(fit, self.reference())

    def ranks(self) -> Iterator[str]:
        if self.device == "cuda" and torch.cuda.device_count() < 2:
            raise Skipped("There is only one GPU.")
        fit = self.fit(*self.short_run(), "--data.batch_size=32", ranks=2)
        yield describe("Two ranks, each with half the batch", fit)
        require_learning(fit, self.reference())

    def configs(self) -> Iterator[str]:
        if self.device != "cuda" or torch.cuda.get_device_properties(0).total_memory < H100_BYTES:
            raise Skipped("They need a GPU of 80 GB.")
        for config in sorted(ROOT.glob("configs/h100-*.yaml")):
            fit = self.fit(f"--config={config}", "--trainer.max_steps=4", "--data.val_size=64")
            yield f"{config.name}: {fit.step_seconds:.2f} s a step, {fit.peak_gigabytes:.0f} GB."

    def compiling(self) -> Iterator[str]:
        if self.device == "cuda":
            batch, run = 512, [*self.short_run(), "--data.num_cities=50"]
        else:
            batch, run = 64, [*self.short_run(), "--model.policy.layers=1"]
        fits = []
        for name, mode in {"Eager": "null", "Compiled": "reduce-overhead"}.items():
            fit = self.fit(*run, f"--data.batch_size={batch}", f"--model.compile_mode={mode}")
            yield describe(name, fit)
            yield f"{name}: {batch * K / fit.step_seconds:,.0f} tours a second."
            fits.append(fit)
        eager, compiled = fits
        yield (
            f"Compiling took {compiled.first_step_seconds - eager.first_step_seconds:.0f} s, and "
            f"gives {eager.step_seconds / compiled.step_seconds:.2f} times the eager speed."
        )
        require_learning(compiled, eager)

    def short_run(self) -> list[str]:
        steps = 200 if self.device == "cuda" else 40
        length = [f"--trainer.max_steps={steps}", f"--data.steps_per_epoch={steps // 4}"]
        return [*length, f"--estimator.k={K}", "--data.val_size=500"]

    def reference(self) -> Fit:
        self.on_cpu = self.on_cpu or self.fit(*self.short_run(), plain_cpu=True)
        return self.on_cpu

    def fit(self, *arguments: str, ranks: int = 1, plain_cpu: bool = False) -> Fit:
        device = "cpu" if plain_cpu else self.device
        fast = [] if plain_cpu else ["--trainer.precision=bf16-mixed", "--matmul_precision=high"]
        where = [f"--trainer.accelerator={device}", f"--trainer.devices={ranks}"]
        watch = ["--trainer.callbacks+=probe.Probe", "--trainer.enable_progress_bar=false"]
        folder = self.run("tourgrad", "fit", *arguments, *where, *fast, *watch)
        fit = Fit(**json.loads((folder / probe.FILE).read_text()))
        if (fit.device, fit.ranks) != (device, ranks):
            raise Failed(f"Asked for {ranks} x {device}, it ran on {fit.ranks} x {fit.device}.")
        return fit

    def run(self, module: str, *arguments: object) -> Path:
        """Run `python -m module` in a new folder, which is returned."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command = [module, *map(str, arguments)]
        with (folder / "output").open("w+", errors="replace") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=folder,
                env=self.environment(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(self.deadline - time.monotonic())
                problem = f"ended with status {status}" if status else None
            except subprocess.TimeoutExpired:
                problem = "ran out of time"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its ranks and compilers
                process.wait()
            if problem:
                output.seek(0)
                ending = "".join(output.readlines()[-60:])
                raise Failed(f"`{' '.join(command)}` {problem}:\n\n```\n{ending}```")
        return folder

    def environment(self) -> dict[str, str]:
        """Without SLURM's variables, so that a fit starts its own ranks, and with a cold cache."""
        own = {key: value for key, value in os.environ.items() if not key.startswith("SLURM_")}
        paths = [str(ROOT / "checks"), *filter(None, [own.get("PYTHONPATH")])]
        cache = str(self.scratch / "compiled")
        return own | {"PYTHONPATH": os.pathsep.join(paths), "TORCHINDUCTOR_CACHE_DIR": cache}


PARTS = ["learning", "tests", "ranks", "configs", "compiling"]


def attempt(name: str, part: Callable[[], Iterator[str]]) -> Result:
    start, lines, outcome = time.monotonic(), [], "passed"
    try:
        for line in part():
            lines.append(line)
    except Exception as error:  # whatever goes wrong, the other parts run and the report is written
        outcome = "skipped" if isinstance(error, Skipped) else "failed"
        lines.append(str(error) if isinstance(error, Failed | Skipped) else repr(error))
    return Result(name, outcome, time.monotonic() - start, lines)


def verdict(results: list[Result], device: str) -> tuple[bool, str]:
    failed = [result.part for result in results if result.outcome == "failed"]
    passed = [result.part for result in results if result.outcome == "passed"]
    if failed or not passed:
        return False, f"FAILED: {', '.join(failed) or 'no part could run'}."
    caveat = "" if device == "cuda" else " This rehearsal on the CPU says nothing about a GPU."
    return True, f"PASSED: {', '.join(passed)}.{caveat}"


def report(results: list[Result], device: str) -> str:
    cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    machine = ", ".join(cards) if device == "cuda" else "the CPU"
    blocks = [
        "# GPU check",
        verdict(results, device)[1],
        f"tourgrad {tourgrad.__version__} and torch {torch.__version__}, on {machine}.",
    ]
    for part, outcome, seconds, lines in results:
        blocks += [f"## {part}: {outcome}, {seconds:.0f} s", *lines]
    return "\n\n".join(blocks) + "\n"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses a small form")
    add("--report", type=Path, default=Path("gpu-check.md"), help="default: gpu-check.md")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        reason = "finds no GPU" if torch.version.cuda else "is built without CUDA"
        parser.exit(2, f"gpu-check: cannot run: torch {torch.__version__} {reason}.\n")
    try:
        options.report.write_text("# GPU check\n\nUnfinished.\n")
    except OSError as error:
        parser.exit(2, f"gpu-check: cannot write {options.report}: {error.strerror}.\n")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        check, results = Check(options.device, Path(scratch), time.monotonic() + SECONDS), []
        for name in options.parts:
            print(f"{name} ... ", end="", flush=True)
            results.append(attempt(name, getattr(check, name)))
            print(results[-1].outcome)
    options.report.write_text(report(results, options.device))
    is_good, text = verdict(results, options.device)
    print(f"{text} The report is {options.report}.")
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
