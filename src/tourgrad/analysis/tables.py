"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from tourgrad.output import printable, spreadsheet_text

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
}


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Text is quoted, so that a name such as 0.10 can be told from a number."""
    text = io.StringIO()
    csv.writer(text).writerow(rows[0])
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(spreadsheet_text, row.values()) for row in rows)
    return text.getvalue()


def as_markdown(header: list[str], cells: list[list[str]]) -> str:
    rows = [header, ["---"] * len(header), *cells]
    return "\n".join("| " + " | ".join(map(markdown_text, row)) + " |" for row in rows)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", " ".join(text.splitlines()))


def as_latex(header: list[str], cells: list[list[str]], notes: list[str]) -> str:
    """A `tabular` that needs no package, after the notes as comments."""
    head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in [header, *cells])
    lines = [f"% {printable(note)}" for note in notes]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])


def _latex_text(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_LATEX))
    # Braces keep -- from becoming a dash, and a leading [ or * from joining the line break.
    return re.sub(r"(?<=-)(?=-)|(?<=')(?=')|^(?= *[\[*])", "{}", escaped)
