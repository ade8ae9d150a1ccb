"""Numbers as spreadsheets write them, with a decimal point or comma and perhaps grouped digits."""

import logging
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_log = logging.getLogger(__name__)

SEPARATOR = "\0"  # between the cells of a block, which are read at once. No text holds it.

_LONGEST = 100  # a longer cell is mostly a whole row, split at the wrong delimiter
_SPACES = " \xa0\u202f'\u2019"  # these group digits beside either mark
_GROUPED = {
    mark: re.compile(rf"(?<![\d.,])[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+(?!\d)")
    for mark, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return len(cell) < _LONGEST and any(
        _read(cell.removesuffix("°"), mark) is not None for mark in ".,"
    )


def parse_columns(
    columns: Sequence[Sequence[str]], lines: NDArray[np.int64], delimiter: str, degrees: bool
) -> NDArray[np.float64]:
    """`[rows, columns]` numbers from each column's blocks. They share one decimal mark."""
    blocks = [block for column in columns for block in column]
    if degrees:
        blocks = [re.sub(r"°(?=\s*(\0|$))", "", block) for block in blocks]

    def cell(index: int) -> tuple[int, str]:
        """The line and the text of a cell, counted down one column after the other."""
        line = int(lines[index % len(lines)])
        for block in blocks:
            if index < len(cells := block.split(SEPARATOR)):
                break
            index -= len(cells)
        return line, cells[index].strip()

    marks = ".," if any("." in block for block in blocks) else ",."
    readings = {mark: _read_until_error(blocks, mark) for mark in marks}
    valid = [mark for mark, values in readings.items() if len(values) == len(columns) * len(lines)]
    if not valid:
        line, text = cell(max(map(len, readings.values())))
        raise ValueError(f"line {line}: {_fault(text)}")
    mark, values = valid[0], readings[valid[0]]
    # Where both readings work, every mark is followed by three digits, as in 1.234.
    marked = (values != readings[valid[-1]]) & ~np.isnan(values)
    if marked.any() and not degrees and mark != ("," if delimiter == ";" else "."):
        line, text = cell(int(marked.argmax()))
        doubt = f"line {line}: {text!r} may have decimals or thousands"
        if delimiter == "," or not marked.all():
            raise ValueError(
                f"{doubt}: save the numbers without a thousands separator, or with four decimals"
            )
        _log.warning(f"{doubt}. Read as decimals: otherwise, lengths are 1,000 times as large.")
    return values.reshape(len(columns), -1).T


def _fault(text: str) -> str:
    if not text:
        return "the city lacks a coordinate"
    if re.search(r"\d ?[°º]|\d ?[NSEW]$|^[NSEW] ?\d", text):
        return f"{text[:40]!r} is in degrees: give signed decimals, named latitude and longitude"
    if is_number(text):
        return f"{text!r} does not use the other numbers' decimal mark"
    return f"{text[:40]!r} is not a number"


def _read_until_error(blocks: Sequence[str], mark: str) -> NDArray[np.float64]:
    parts = [np.empty(0)]
    for block in blocks:
        values = _read(block, mark)
        if values is None:
            good = [_read(cell, mark) is not None for cell in block.split(SEPARATOR)].index(False)
            return np.concatenate([*parts, np.zeros(good)])
        parts.append(values)
    return np.concatenate(parts)


def _read(block: str, mark: str) -> NDArray[np.float64] | None:
    """A block's numbers, if all are numbers with this decimal mark."""
    other = "," if mark == "." else "."
    text = block.replace("\N{MINUS SIGN}", "-")
    if any(group in text for group in other + _SPACES):
        text = _GROUPED[mark].sub(lambda number: re.sub(r"\D", "", number[0]), text)
    if other in text or "_" in text:  # Python would read 1_2 as 12
        return None
    try:
        return np.array(text.replace(mark, ".").split(SEPARATOR), dtype=np.float64)
    except ValueError:
        return None
