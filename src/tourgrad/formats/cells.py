"""The rows and columns of separated text, in little memory."""

import csv
import io
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tourgrad.formats.numbers import SEPARATOR, is_number

_log = logging.getLogger(__name__)

DELIMITERS = "\t;| ,"  # ties go to the first, since a comma may be a decimal mark

_PIECE = 1 << 16  # characters
_BLOCK = 256  # rows: more would wake the garbage collector


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max(column for column, cell in enumerate(self.cells) if cell) + 1

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def has_number(self, column: int) -> bool:
        return is_number(self.cell(column))


def rows(text: str, delimiter: str, start: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row that is not empty, from the line `start` on."""
    lines: Iterator[str] = itertools.islice(_lines(text), start - 1, None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = start
    try:
        for cells in reader:
            following = start + reader.line_num
            if following > line + 1 and _holds_rows(cells, delimiter):
                raise csv.Error
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = following
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quote opens and is not closed before the next row, or a cell is huge"
        ) from error


def top(text: str, delimiter: str, count: int = 60) -> list[Row]:
    """The first rows, with their cells stripped."""
    found: list[Row] = []
    try:
        for line, cells in itertools.islice(rows(text, delimiter), count):
            found.append(Row(line, [cell.strip() for cell in cells]))
    except ValueError:
        if delimiter != " ":  # which also splits the cells of other tables, such as an address
            raise
    return found


def is_comment(cells: list[str], delimiter: str) -> bool:
    """`# note` is one. `#12`, which is a label, and a spreadsheet's `#N/A` are not."""
    first = cells[0]
    if not first.startswith("#"):
        return first == "EOF" and len(cells) == 1
    return first[1:2] == " " or len(cells) == 1 or (delimiter == " " and not first[1:2].isdigit())


class Grid:
    """Rows of `width` cells. A column is kept as blocks of joined cells, not as many strings."""

    def __init__(self, text: str, delimiter: str, start: int, width: int, most: int | None) -> None:
        self.blocks: list[list[str]] = [[] for _ in range(width)]
        lines = [np.empty(0, np.int64)]
        source = rows(text, delimiter, start)
        if "#" in text or "EOF" in text:
            source = (row for row in source if not _is_dropped(*row, delimiter))
        source = itertools.islice(source, most)
        while block := list(itertools.islice(source, _BLOCK)):
            numbers, cells = zip(*block, strict=True)
            if set(map(len, cells)) != {width}:
                cells = tuple(_fitted(*row, width, delimiter) for row in block)
            for kept, column in zip(self.blocks, zip(*cells, strict=True), strict=True):
                kept.append(SEPARATOR.join(column))
            lines.append(np.array(numbers))
        self.lines = np.concatenate(lines)

    @property
    def last_row(self) -> list[str]:
        return [blocks[-1].rpartition(SEPARATOR)[2].strip() for blocks in self.blocks]

    def column(self, index: int) -> Iterator[str]:
        blocks = (block.split(SEPARATOR) for block in self.blocks[index])
        return map(str.strip, itertools.chain.from_iterable(blocks))


def _is_dropped(line: int, cells: list[str], delimiter: str) -> bool:
    dropped = is_comment(cells, delimiter)
    if dropped and delimiter != " " and sum(map(is_number, cells)) > 1:
        _log.warning(f"line {line}: {cells[0][:40]!r} is read as a comment, not as a city")
    return dropped


def _fitted(line: int, cells: list[str], width: int, delimiter: str) -> list[str]:
    """Spreadsheets leave out or add empty cells at a row's end. Spaces do not tell which lacks."""
    if "".join(cells[width:]).strip() or (delimiter == " " and len(cells) < width):
        raise ValueError(
            f"line {line}: {'more' if len(cells) > width else 'fewer'} cells than the table's "
            f"{width} columns: {delimiter.join(cells)[:60]!r}"
        )
    return cells[:width] + [""] * (width - len(cells))


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines is no address or note, but rows that a quote swallowed."""
    lines = (line for cell in cells if "\n" in cell for line in cell.splitlines())
    return any(sum(map(is_number, line.replace('"', "").split(delimiter))) > 1 for line in lines)


def _lines(text: str) -> Iterator[str]:
    """One `StringIO` of the whole text would take four bytes for each character."""
    newline, ends = "\n" if "\n" in text else "\r", [0]
    while ends[-1] < len(text):
        ends.append(text.find(newline, ends[-1] + _PIECE) + 1 or len(text))
    pieces = (io.StringIO(text[a:b], newline=None) for a, b in itertools.pairwise(ends))
    return itertools.chain.from_iterable(pieces)
