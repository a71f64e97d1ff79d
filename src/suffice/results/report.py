"""A Fit's overview, as text for a terminal and as HTML for a notebook."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from suffice.errors import printable
from suffice.expr.arrays import Array


@dataclass(frozen=True, slots=True)
class Overview:
    heading: Sequence[str]
    labels: Sequence[str]
    statistics: Mapping[str, Array]
    priors: Sequence[str]
    footing: Sequence[str]
    notes: Sequence[str]
    problems: Sequence[str]
    widening: Mapping[str, float] | None = None  # By label, if the intervals were adjusted.


def _rounded(value: float, sd: float) -> str:
    """To the second digit of the sd, which is as far as the draws can be trusted."""
    if not (math.isfinite(value) and math.isfinite(sd) and sd > 0):
        return f"{value:.4g}"
    place = math.floor(math.log10(sd)) - 1
    if abs(value) >= 1e12 or (place < -7 and abs(value) < 1e-3):
        digits = math.floor(math.log10(abs(value) or sd)) - place
        return f"{value:.{min(max(digits, 1), 15)}e}"
    return f"{value:z.{max(-place, 0)}f}"


def _short(prior: str) -> str:
    """Four digits are enough, except in a location far from zero."""

    def rounded(found: re.Match[str]) -> str:
        return f"{float(found[0]):.4g}" if float(found[0]) < 1e4 else f"{float(found[0]):.0f}"

    return re.sub(r"\d+\.\d+(e-\d+)?(?![\de])", rounded, prior)


def _table(overview: Overview) -> list[list[str]]:
    stats = overview.statistics
    chained = any(map(math.isfinite, stats["r_hat"]))
    widened = ["widened"] if overview.widening else []
    checks = ["ESS", "R-hat"] if chained else []
    rows = [["", "mean", "sd", "2.5%", "97.5%", *widened, *checks, "prior"]]
    for k, label in enumerate(overview.labels):
        numbers = [
            _rounded(stats[name][k], stats["sd"][k]) for name in ("mean", "sd", "lower", "upper")
        ]
        if overview.widening:
            numbers.append(f"{overview.widening[label]:.2f}x")
        if chained:
            numbers += [f"{stats['ess_bulk'][k]:,.0f}", f"{stats['r_hat'][k]:.3f}"]
        rows.append([label.replace("\n", "\\n"), *numbers, _short(overview.priors[k])])
    return rows


def _remarks(overview: Overview) -> list[str]:
    return [*(f"Note: {n}" for n in overview.notes), *(f"Warning: {p}" for p in overview.problems)]


def as_text(overview: Overview) -> str:
    rows = [list(map(printable, row)) for row in _table(overview)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *numbers, prior in rows:
        padded = [number.rjust(width) for number, width in zip(numbers, widths[1:], strict=False)]
        lines.append(
            "  ".join([label + " " * (widths[0] - cell_len(label)), *padded, prior]).rstrip()
        )
    return printable(
        "\n".join([*overview.heading, "", *lines, "", *overview.footing, *_remarks(overview)])
    )


def as_html(overview: Overview) -> str:
    def paragraph(lines: Sequence[str]) -> str:
        return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

    def row(cells: list[str], tag: str) -> str:
        pairs = zip(cells, ["left", *["right"] * (len(cells) - 2), "left"], strict=True)
        tags = (f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>' for cell, side in pairs)
        return f"<tr>{''.join(tags)}</tr>"

    head, *body = _table(overview)
    parts = [
        paragraph(overview.heading),
        f"<table><thead>{row(head, 'th')}</thead>",
        f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>",
        paragraph(overview.footing),
        f"<strong>{paragraph(_remarks(overview))}</strong>",
    ]
    # The classes stop a notebook from reading $ in a label as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
