"""The report: one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from suffice.analysis.checks.checking import Check, check
from suffice.analysis.checks.loo import Loo, loo
from suffice.analysis.checks.outcomes import is_binary
from suffice.analysis.checks.replicates import Replicates, is_censored
from suffice.analysis.estimates.questions import Question
from suffice.analysis.evaluating import responses
from suffice.analysis.plotting import plots
from suffice.analysis.plotting.curves import Effect, sample_for
from suffice.analysis.plotting.plots import Plots, Truth
from suffice.analysis.rows.grouping import Grouping, small_factors
from suffice.analysis.rows.reading import Reader
from suffice.errors import ModelError, listing, printable
from suffice.expr.nodes import columns_of
from suffice.expr.separation import split_product
from suffice.model.model import Observation
from suffice.results import report, views
from suffice.writing import REPORT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from suffice.api.fit import Fit

_MOST_EFFECTS = 12
_MOST_CHECK_ROWS = 500
_SHORT_TABLE = 12  # Rows. A longer one is folded.
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="suffice">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.35rem } h2 { font-size: 1.15rem; border-top: 1px solid #d5dae1;
     margin-top: 2rem; padding-top: 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #e6e9ee }
td { overflow-wrap: normal } tbody th { text-align: left; font-weight: normal; vertical-align: top }
.wide td:first-child { overflow-wrap: anywhere; min-width: 9rem }
.warning { background: #fff4e5; border-left: 4px solid #d9730d; padding: .5rem .8rem }
.passed { background: #eaf6ec; border-left: 4px solid #2e8b45; padding: .5rem .8rem }
.about { color: #566173; margin: .1rem 0 }
details { margin: .8rem 0 } summary { cursor: pointer; font-weight: 600 }
figure { margin: 1.2rem 0 } figcaption { color: #566173; font-size: 13px } img { max-width: 100% }
</style>
"""


def _text(words: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(printable(words))}</p>'


def _folded(heading: str, parts: Iterable[str], is_open: bool = False) -> str:
    opening = "<details open>" if is_open else "<details>"
    return f"{opening}<summary>{heading}</summary>{''.join(parts)}</details>"


def _table(table: pd.DataFrame) -> str:
    html = table.to_html(border=0, index_names=False, float_format=lambda x: f"{x:.4g}")
    return f'<div class="wide">{printable(html)}</div>'


def _figure(draw: Callable[[], Figure], caption: str) -> str:
    """As an image, where no name can be markup, with text left to the browser's fonts."""
    import matplotlib.pyplot as plt

    svg = io.BytesIO()
    with plt.ioff(), plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        try:
            figure = draw()
        except ModelError as error:
            return _text(f"A plot is left out: {error}", "about")
        try:
            figure.savefig(svg, format="svg", metadata={"Date": None})
        finally:
            plt.close(figure)
    source, caption = base64.b64encode(svg.getvalue()).decode(), escape(printable(caption))
    return (
        f'<figure><img alt="{caption}" src="data:image/svg+xml;base64,{source}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _attempt[T](work: Callable[[], T]) -> T | ModelError:
    try:
        return work()
    except ModelError as error:
        return error


def _verdict(fit: Fit, checked: Check | ModelError, scores: Loo | ModelError) -> Iterator[str]:
    problems = [*fit.problems, *(checked.problems if isinstance(checked, Check) else ())]
    lines = repr(scores).splitlines() if isinstance(scores, Loo) else [f"No LOO: {scores}"]
    if isinstance(scores, Loo) and scores.high_k:
        problems.append(lines.pop().removeprefix("Warning: "))
    if not problems:
        fits = ", and no check finds a misfit large enough to matter"
        yield _text(f"All diagnostics pass{fits if isinstance(checked, Check) else ''}.", "passed")
    yield from (_text(f"Warning: {problem}", "warning") for problem in dict.fromkeys(problems))
    findings = checked.findings if isinstance(checked, Check) else [f"Not checked: {checked}"]
    notes = (f"Note: {note}" for note in fit.notes)
    yield from (_text(words, "about") for words in (*notes, *findings, " ".join(lines)))


def _beside_the_rows(sample: Replicates, observed: Observation) -> Iterator[str]:
    name, grouping = observed.name, Grouping(small_factors(sample.reader)[:1])
    data = partial(plots.data_figure, sample, observed, grouping)
    if is_censored(observed):
        yield _figure(data, f"Kaplan-Meier curves of {name}, and the model's.")
    elif is_binary(observed):
        yield _figure(
            partial(plots.own_calibration_figure, sample.reader, name),
            f"Calibration of {name}, where the 95% intervals of a good fit cross the line.",
        )
    elif observed.distribution.discrete:
        yield _figure(
            partial(plots.rootogram_figure, sample, observed),
            f"Rootogram of {name}. Where the model fits, the bars end at the axis.",
        )
    else:
        yield _figure(
            partial(plots.density_figure, sample, observed),
            f"The density of {name}. Where the model fits, it lies among those of the replicates.",
        )


def _checks(checked: Check | ModelError) -> Iterator[str]:
    if isinstance(checked, Check) and (sample := checked.replicates):
        for observed in sample.observations:
            yield from _beside_the_rows(sample, observed)
        yield _table(checked.overall)
        grouping = Grouping(small_factors(sample.reader)[:1])
        for observed in (o for o in sample.observations if not (is_censored(o) or is_binary(o))):
            data = _figure(partial(plots.data_figure, sample, observed, grouping), observed.name)
            yield _folded(f"The data: {escape(printable(observed.name))}", [data])
        if (count := len(checked.table)) > len(checked.overall):
            cut = f", the first {_MOST_CHECK_ROWS} of {count:,}" if count > _MOST_CHECK_ROWS else ""
            yield _folded(f"The checks by group{cut}", [_table(checked.table[:_MOST_CHECK_ROWS])])


def _plotted(question: Question) -> list[tuple[str, ...]]:
    """The columns of each plot. Those of a surface, or of a curve and its factor, go together."""
    model, exprs = question.reader.model, question.expected.exprs
    read = columns_of(*exprs)
    terms = [block for block in model.blocks if not block.grouped]
    own = [columns_of(b.value) if b.curve else [c] for b in terms for c in columns_of(b.value)]
    pairs = [columns for columns in own if len(columns) == 2 and set(columns) <= set(read)]
    paired = {column: pair for pair in reversed(pairs) for column in pair}
    others = [b.value for b in model.blocks if b.grouped] + [p.offset for p in model.predictors]
    if terms:
        others += columns_of(split_product(exprs[0])[0])
    singles = [c for c in read if c not in columns_of(*others)]
    ordered = [c for c in (*columns_of(*(b.value for b in terms)), *singles) if c in read]
    every = [*(paired.get(column, [column]) for column in ordered), *pairs]
    return list({frozenset(x): tuple(c.name for c in x) for x in every}.values())


def _effects(reader: Reader, checked: Check | ModelError) -> Iterator[str]:
    known = checked.replicates.batch if isinstance(checked, Check) and checked.replicates else None
    for observed in responses.observations(reader.model):
        has_mean = not isinstance(_attempt(partial(responses.expected, observed)), ModelError)
        question = Question(reader, response=observed.name, dpar=None if has_mean else "mu")
        if isinstance(every := _attempt(partial(_plotted, question)), ModelError):
            yield _text(f"No plots of {observed.name}: {every}", "about")
            continue
        effects: dict[tuple[str, ...], Effect] = {}
        while every and len(effects) < _MOST_EFFECTS:
            names = every.pop(0)
            if isinstance(
                effect := _attempt(partial(Effect, question, names, None, known)), Effect
            ):
                effects[names] = effect
            elif len(names) > 1:
                every[:0] = [(name,) for name in names]
            else:
                yield _text(f"No plot of {names[0]}: {effect}", "about")
        sample = sample_for(list(effects.values())) if effects else None
        for names, effect in effects.items():
            yield _figure(
                partial(plots.effect_figure, effect, sample),
                f"The average of {question.dpar or observed.name} with {listing(names)} set in "
                "every row, and its 95% interval.",
            )
        if left := list(dict.fromkeys(name for names in every for name in names)):
            yield _text(f"Not drawn: {listing(left, 100)}. Use fit.plot.effect().", "about")


def _parameters(fit: Fit, overview: report.Overview, data: Any, truth: Truth) -> Iterator[str]:
    marked, own = " Red diamonds mark the true values." if truth else "", Plots(fit)
    forest = _figure(lambda: own.forest(truth=truth), f"Means, with 50% and 95% intervals.{marked}")
    yield _folded("Intervals", [forest], len(overview.labels) <= 2 * _SHORT_TABLE)
    table = report.as_html(replace(overview, heading=[], notes=[], problems=[]))
    is_short = len(overview.labels) <= _SHORT_TABLE
    yield _folded("The summary", [f'<div class="wide">{printable(table)}</div>'], is_short)
    caption = f"Each density is scaled to fill its panel. A level prior has little say.{marked}"
    priors = _figure(lambda: own.prior(truth=truth, data=data), caption)
    yield _folded("Priors beside the posterior", [priors])
    if fit.run.settings.has_chains:
        yield _folded("Traces", [_figure(own.trace, "The chains should overlap, with no trend.")])
    if fit.losses is not None:
        yield _folded("Losses", [_figure(own.losses, "SVI's losses should have levelled off.")])


def write_report(fit: Fit, path: str | os.PathLike[str], data: Any, truth: Truth) -> None:
    REPORT.check(path)
    plots.require_matplotlib()
    plots.known_values(fit, truth)
    reader, overview = Reader.of_fitted(fit, data), views.overview(fit)
    checked = _attempt(partial(check, reader, None, None, fit.run.settings.seed))
    scores = _attempt(partial(loo, fit, data, None))
    title = escape(printable(overview.heading[0]))
    parts = [_HEAD, f"<title>{title}</title>", f"<h1>{title}</h1>"]
    parts += [
        *(_text(line, "about") for line in overview.heading[1:]),
        *_verdict(fit, checked, scores),
    ]
    sections = {
        "Does the model fit?": _checks(checked),
        "Effects": _effects(reader, checked),
        "Parameters": _parameters(fit, overview, data, truth),
    }
    for heading, section in sections.items():
        if body := list(section):
            parts += [f"<h2>{heading}</h2>", *body]
    with REPORT.writing(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode())
