"""Numbers as spreadsheets write them, with a decimal point or comma and perhaps grouped digits."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(
    r"[+-]?((\d[\d.,]*(?<!,)|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE
)
# Spaces and apostrophes group digits, and a degree sign says nothing new.
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("\xa0\u202f'\u2019°"))
_SPACED = re.compile(r"[+-]?\d{1,3}( \d{3})+([.,]\d+)?")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(_tidy(cell)) is not None


def parse_numbers(cells: Sequence[tuple[int, str]], delimiter: str) -> list[float]:
    """Read (line, text) cells that share one decimal mark, and refuse to guess which."""
    for line, cell in cells:
        if not is_number(cell):
            raise ValueError(f"line {line}: {cell[:40]!r} is not a coordinate")
    texts = [(line, _tidy(cell)) for line, cell in cells]
    readings = {mark: [_read(text, mark) for _, text in texts] for mark in ".,"}
    valid = {mark: values for mark, values in readings.items() if None not in values}
    if not valid:
        line, text = texts[max(values.index(None) for values in readings.values())]
        raise ValueError(f"line {line}: {text!r} does not use the other numbers' decimal mark")
    marked = [(line, text) for line, text in texts if "." in text or "," in text]
    mark = next(iter(valid))
    if len(valid) == 2 and marked:  # every mark is followed by three digits, as in 1.234
        line, text = marked[0]
        mark = "." if "." in text else ","
        usual = "," if delimiter == ";" else "."
        if mark != usual and (len(marked) < len(texts) or delimiter == ","):
            raise ValueError(
                f"line {line}: {text!r} may have decimals or thousands: "
                "save the numbers without a thousands separator, or with four decimals"
            )
    return [float(value) for value in valid[mark] if value is not None]


def _tidy(cell: str) -> str:
    return cell.replace(" ", "") if _SPACED.fullmatch(cell) else cell.translate(_TIDY)


def _read(text: str, mark: str) -> str | None:
    """`text` as Python writes it, if it is a number with this decimal mark."""
    group = "," if mark == "." else "."
    whole, _, decimals = text.partition(mark)
    if "." in decimals or "," in decimals:
        return None
    if group in whole and not re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+", whole):
        return None
    return text.replace(group, "").replace(mark, ".")
