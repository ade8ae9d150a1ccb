"""Where a table's cities start, what separates their cells, and which columns are coordinates."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tourgrad.formats import columns, refusals
from tourgrad.formats.cells import DELIMITERS, Row, is_comment, top
from tourgrad.formats.columns import Choice, Pair
from tourgrad.formats.numbers import is_number
from tourgrad.problems.tsp.metrics import EUCLIDEAN

Tops = dict[str, list[Row]]  # the first rows, as each delimiter splits them


class Layout(NamedTuple):
    delimiter: str
    start: int  # the first line below the header and titles
    header: list[str]  # a name for each column; all are blank if the table has no header
    pair: Pair
    above: list[Row]  # titles and comments


def find(text: str, choice: Choice | None, with_demands: bool = False) -> Layout:
    tops = {delimiter: top(text, delimiter) for delimiter in DELIMITERS}
    widest = max((len(row.cells) for rows in tops.values() for row in rows), default=0)
    quoted = re.match(r'".*\n"', text) is not None
    headers = _headers(tops, choice.pairs if choice else columns.by_header, quoted)
    _, layout, pairs = min(headers, key=lambda found: found[0], default=(0, None, []))
    if layout is None or (choice and choice.numbers(widest)):
        return _unnamed(tops, choice, quoted)
    if not (choice or with_demands):
        refusals.check_problem(layout.header)
    refusals.check_header(layout.header, pairs, layout.above, chosen=bool(choice))
    return layout


def _headers(
    tops: Tops, pairs_of: Callable[[Sequence[str]], list[Pair]], quoted: bool
) -> Iterator[tuple[int, Layout, list[Pair]]]:
    """Each row that names coordinates, ranked by how soon their columns hold numbers below it.

    Spaces lose a tie, as they also follow commas.
    """
    for delimiter, rows in tops.items():
        for i, row in enumerate(rows):
            body = [below for below in rows[i + 1 :] if not is_comment(below.cells, delimiter)]
            if not body or not pairs_of(row.cells):
                continue
            header = _aligned(row.cells, body, quoted)
            named = pairs_of(header)
            held = [[p for p in named if all(map(below.has_number, p.columns))] for below in body]
            if delimiter != " " and len(body[0].cells) == len(header):
                held.append(named[:1])  # no sentence, so the header of faulty numbers
            if pairs := next(filter(None, held), None):
                layout = Layout(delimiter, rows[i + 1].line, header, pairs[0], rows[:i])
                yield 2 * held.index(pairs) + (delimiter == " "), layout, pairs


def _aligned(header: list[str], body: list[Row], quoted: bool) -> list[str]:
    """NumPy writes `# ` before a header. R quotes its row names, and gives them no header."""
    widths, firsts = {row.filled for row in body}, [row.cells[0] for row in body]
    if header[:1] == ["#"] and widths == {len(header) - 1}:
        return header[1:]
    counted = any(firsts == [str(i + start) for i in range(len(body))] for start in (0, 1))
    row_names = quoted or (counted and 0 not in columns.labels(header))
    return ["", *header] if row_names and widths == {len(header) + 1} else header


def _unnamed(tops: Tops, choice: Choice | None, quoted: bool) -> Layout:
    """Columns chosen by number, or else rows of two numbers, perhaps after one label."""
    if not choice and any(row.filled > 1 and not row.has_number(0) for row in tops["\t"][-1:]):
        tops = tops | {" ": []}  # what follows a label and a tab is one cell
    delimiter = max(tops, key=lambda d: sum(_is_data(row, d) for row in tops[d]))
    rows = [row for row in tops[delimiter] if not is_comment(row.cells, delimiter)]
    first = next((i for i, row in enumerate(rows) if _is_data(row, delimiter)), None)
    if first is None:
        rows = tops[max(tops, key=lambda d: sum(len(r.cells) > 1 for r in tops[d]) - (d == " "))]
        raise ValueError(refusals.diagnosis(rows[0].cells if rows else [], rows[1:]))
    width = max(len(row.cells) for row in rows[first:]) if choice else rows[first].filled
    used = [column for column in range(width) if any(row.cell(column) for row in rows[first:])]
    chosen = choice.numbers(width) if choice else used[-2:]
    # A row with only one of the two numbers is a city too, and will be reported.
    while first and 1 < len(rows[first - 1].cells) <= len(rows[first].cells):
        if not any(map(rows[first - 1].has_number, chosen)):
            break
        first -= 1
    body, last = rows[first:], rows[first - 1].cells if first else []
    last = _aligned(last, body, quoted) if quoted else last
    header = last if len(last) >= body[0].filled and sum(map(bool, last)) > 1 else []
    above = [row for row in tops[delimiter] if row.line < body[0].line]
    if choice and not chosen:
        seen = refusals.shown(header or body[0].cells)
        raise ValueError(f"there are no columns {choice.text!r} among: {seen}")
    if body[0].cells == ["", "0", "1"] and body[1:]:  # pandas' header above its index
        header, body = body[0].cells, body[1:]
    elif not choice:
        refusals.check_plain(header, body, used, above)
    else:
        refusals.check_first_city(above, body, chosen)
    header = header + [""] * (width - len(header))
    pair = choice.pair(chosen, header) if choice else Pair((chosen[0], chosen[1]), EUCLIDEAN)
    return Layout(delimiter, body[0].line, header, pair, above)


def _is_data(row: Row, delimiter: str) -> bool:
    texts = [cell for cell in row.cells if not is_number(cell)]
    return len(row.cells) - len(texts) > 1 and (
        delimiter != " " or not re.search("[,;|]", "".join(texts))
    )
