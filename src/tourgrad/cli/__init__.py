"""The `tourgrad` command. It imports only the subcommand that is asked for."""

import argparse
import importlib
import io
import logging
import os
import re
import sys
from pathlib import Path

from tourgrad import __version__
from tourgrad.cpu import keep_freed_memory

_COMMANDS = {
    "fit": ("training", "train a policy, or go on with the run in --run_dir"),
    "validate": ("training", "report a checkpoint's cost and gap on the validation set"),
    "test": ("training", "report a checkpoint's cost and gap on the test set"),
    "predict": (
        "training",
        "print a checkpoint's solutions as JSON lines, on any number of devices",
    ),
    "solve": ("solve", "find tours for the instances in a file"),
    "compare": ("compare", "train with several estimators, and report which is better"),
    "gradients": ("gradients", "measure the estimators' variance, bias and cost"),
    "convert": ("convert", "turn published Attention Model weights into a checkpoint"),
    "optima": ("optima", "prove the optima of a standard set with HiGHS"),
}
_INTERRUPTED = 130
_OUT_OF_MEMORY = (
    r"DefaultCPUAllocator|(CUDA|HIP)( error:)? out of memory|std::bad_alloc|_ALLOC_FAILED"
)
_TO_LOWER = {
    "fit": "--data.batch_size (--trainer.accumulate_grad_batches keeps the global batch), "
    "--estimator.k or the number of cities",
    **dict.fromkeys(("solve", "validate", "test", "predict"), "--width or --symmetries"),
    "gradients": "--batch_size, --k or --num_cities",
}


def main() -> None:
    listing = "\n".join(f"  {name:<10} {summary}" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="tourgrad",
        usage="tourgrad COMMAND [options]",
        description="Train neural TSP policies with swappable REINFORCE gradient estimators.",
        epilog=f"commands:\n{listing}\n\n`tourgrad COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tourgrad {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    module, summary = _COMMANDS[command]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("tourgrad")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    keep_freed_memory()
    try:
        run = importlib.import_module(f"{__name__}.{module}").run
        sys.path.append(str(Path.cwd()))  # for users' own estimators, policies and costs
        run(argparse.ArgumentParser(f"tourgrad {command}", description=summary), sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        cause = _explain(error, command)
        if cause is None or os.environ.get("TOURGRAD_TRACEBACK"):
            raise
        sys.exit(f"tourgrad {command}: error: {cause}")


def _explain(error: Exception, command: str) -> str | None:
    """One line for what a user can mend, and None for a fault in code, which needs a traceback."""
    if isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error)):
        return f"out of memory: lower {_TO_LOWER.get(command, 'the number of instances')}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, ValueError | OSError | ModuleNotFoundError) else None
