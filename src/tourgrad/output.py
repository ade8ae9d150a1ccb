"""Safe output, to files and to the terminal."""

import glob
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box, progress
from rich.console import Console
from rich.table import Table
lazy from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that no crash or full disk leaves half a file.

    A symbolic link is followed, and a file that exists keeps its mode.
    """
    target = _followed(path)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if _is_stream(path):
            path.write_bytes(data)
            return
        with partial.open("wb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def remove_partial_writes(path: Path) -> None:
    """Delete what killed processes left of their attempts to write `path`."""
    target = _followed(path)
    for partial in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        partial.unlink()


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def track[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate with a progress bar on a terminal's standard error."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return progress.track(items, description, console=console, transient=True)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    sources = [path for path in inputs if path and path.exists()]
    for output in filter(None, outputs):
        target = _followed(output)
        if output.exists() and any(output.samefile(source) for source in sources):
            raise ValueError(f"{output} is an input, and will not be overwritten")
        if not target.parent.is_dir():
            raise ValueError(f"cannot write {output}: there is no folder {target.parent}")
        if target.is_dir() or target.is_symlink():
            raise ValueError(f"cannot write {output}: it is a folder, or a loop of links")
        if output.exists() and not os.access(output, os.W_OK):
            raise ValueError(f"cannot write {output}: it is read-only")
        try:
            if not _is_stream(output):
                tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise ValueError(f"cannot write {output} in its folder: {error.strerror}") from error


def printable(text: str) -> str:
    """Keep a user's text from steering the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def spreadsheet_text(value: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def check_suffix(path: Path | None, suffixes: Sequence[str]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")


def save_figure(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=110, bbox_inches="tight")
    write_atomically(path, picture.getvalue())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(title, justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, width=None if Console().is_terminal else 200).print(table)
