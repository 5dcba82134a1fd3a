"""The tables of a comparison, and their Markdown, LaTeX and CSV forms."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import asdict
from statistics import fmean

from composite.reports.comparison import Comparison, Statistic

type Table = list[list[str]]
"""Rows of unescaped text, header first."""

_HEADINGS = {
    "accuracy": "Last",
    "mean": "Mean",
    "base": "Last, base",
    "novel": "Last, novel",
    "mean_harmonic": "Mean harmonic",
    "performance_drop": "Drop",
    "forgetting": "Forgetting",
    "gain": "Last, over control",
}
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def build_summary_table(comparison: Comparison) -> Table:
    """The paper's two columns are included only if it has a result for this setting."""
    table = [["Method", "Draws", *_HEADINGS.values(), "95% CI", "Paper, last", "Paper, mean"]]
    for result in comparison.methods:
        paper = (result.published.last, result.published.mean) if result.published else (None, None)
        cells = [_format_statistic(result.summary[key]) for key in _HEADINGS]
        interval = result.gain_interval
        cells.append(" to ".join(map(format_number, interval)) if interval else "-")
        table.append([result.method, str(len(result.draws)), *cells, *map(format_number, paper)])
    return table if any(r.published for r in comparison.methods) else [row[:-2] for row in table]


def build_session_table(comparison: Comparison) -> Table:
    rows = [[r.method, *map(_format_statistic, r.accuracy_curve)] for r in comparison.methods]
    return [["Session", *map(str, range(1, len(rows[0])))], *rows]


def build_class_table(comparison: Comparison) -> list[list[str | float]]:
    """Return a header, then each scored class's session and its last accuracy by each method."""
    counts, columns = comparison.audit.session_classes, [r.per_class for r in comparison.methods]
    sessions = (number for number, count in enumerate(counts, 1) for _ in range(count))
    rows: list[list[str | float]] = [["class", "session", *(r.method for r in comparison.methods)]]
    return rows + [
        [name, session, *(column[name] for column in columns)]
        for name, session in zip(comparison.methods[0].draws[0].classes, sessions, strict=True)
        if name in columns[0]
    ]


def build_cost_table(comparison: Comparison) -> Table:
    header = ["Method", "Base, s", "Increments, s", "Scoring, s", "Peak, MB", "Exemplars, MB"]
    return [header] + [
        [
            result.method,
            f"{result.base_seconds:.0f}",
            f"{fmean(draw.training_seconds for draw in result.draws):.1f}",
            f"{fmean(draw.scoring_seconds for draw in result.draws):.1f}",
            f"{max(draw.peak_megabytes for draw in result.draws):.0f}",
            f"{max(draw.exemplar_megabytes for draw in result.draws):.1f}",
        ]
        for result in comparison.methods
    ]


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\|*`<\[&]", r"\\\g<0>", " ".join(text.splitlines()))


def format_markdown(table: Table) -> str:
    rows = [list(map(escape_markdown, row)) for row in table]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |\n" for row in rows)


def format_latex(table: Table) -> str:
    """Return `table` as a tabular environment that needs no package."""
    escapes = str.maketrans(_LATEX_ESCAPES)
    header, *rows = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in table)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def format_session_csv(comparison: Comparison) -> str:
    """Return a CSV file with one row per method, draw and session."""
    audit = comparison.audit
    split_columns = {
        "test_images": audit.test_images,
        "overlapping_images": audit.overlapping_images,
        "unscored_classes": ", ".join(audit.unscored_classes),
        "untrained_classes": ", ".join(audit.untrained_classes),
    }
    rows = [
        {"method": result.method, "seed": draw.seed, "session": number, **asdict(session)}
        | {"session_images": audit.session_images[number - 1], **split_columns}
        | {"base_seed": draw.base_seed}
        for result in comparison.methods
        for draw in result.draws
        for number, session in enumerate(draw.scores.sessions, 1)
    ]
    return "".join(map(format_csv_row, [rows[0], *(row.values() for row in rows)]))


def format_csv_row(cells: Iterable[object]) -> str:
    """Return one CSV line. Text that a spreadsheet would run as a formula gets a leading quote."""
    buffer, triggers = io.StringIO(), tuple("=+-@\t\r")
    escaped = (f"'{c}" if isinstance(c, str) and c.startswith(triggers) else c for c in cells)
    csv.writer(buffer).writerow(escaped)
    return buffer.getvalue()


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"


def _format_statistic(statistic: Statistic | None) -> str:
    if statistic is None:
        return "-"
    deviation = "" if statistic.deviation is None else f" ± {statistic.deviation:.2f}"
    return format_number(statistic.mean) + deviation
