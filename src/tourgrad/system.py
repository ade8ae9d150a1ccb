"""What the package needs from the operating system and the terminal."""

import ctypes
import functools
import glob
import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that no crash or full disk leaves half a file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def remove_partial_writes(path: Path) -> None:
    """Delete what killed processes left of their attempts to write `path`."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink()


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors, instead of faulting in new pages each step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate with a progress bar on a terminal's standard error."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return progress.track(items, description, console=console, transient=True)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that has no folder or that is one of the inputs."""
    sources = [path for path in inputs if path and path.exists()]
    for output in filter(None, outputs):
        if not output.parent.is_dir():
            raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
        if output.exists() and any(output.samefile(source) for source in sources):
            raise ValueError(f"{output} is an input, and will not be overwritten")


def spreadsheet_text(value: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
