"""The least bulk ESS a second of nine regressions, beside Bambi, CmdStan and lme4.

Usage: real_tables.py FOLDER [WORD ...]. Words choose models, and leave the page alone.
"""

import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import chart
import cmdstan
import numpy as np
import pandas as pd
import pymc_peer
from arviz_stats.base import array_stats
from page import figure, publish, table
from r_peer import in_r
from regressions import REGRESSIONS, Regression
from timing import CORES, forget_kernels, timed

import suffice as sf

MOST_CELLS = 10_000  # A peer's run on more rows or cells than this is scaled up from a short one.
SAMPLE = 2_000


class Rates(NamedTuple):
    """Effective draws of a peer's slowest parameter, under each of its settings."""

    a_second: list[float]
    a_gradient: list[float]


class Result(NamedTuple):
    model: Regression
    rows: int
    cells: int
    seconds: float
    own: float
    on_rows: float
    bambi: list[float]
    stan: list[float]
    scaled: bool

    @property
    def on_cells(self) -> float:
        return max(*self.bambi, *self.stan)

    @property
    def gains(self) -> tuple[float, float]:
        return self.own / self.on_rows, self.own / self.on_cells


def least_ess(draws: np.ndarray) -> float:
    """Of chains × draws × parameters."""
    return float(array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk").min())


def ours(model: Regression, folder: Path) -> tuple[sf.Fit, float, float]:
    """The fit, its seconds, and its ESS a second. Each run compiles."""
    runs = []
    for seed in range(6):
        forget_kernels()
        seconds, fit = timed(sf.fit, model.formula, folder / model.file, seed=seed, **model.options)
        assert fit.summary()["r_hat"].max() < 1.015
        runs.append((seconds, fit.summary()["ess_bulk"].min() / seconds))
    return fit, *map(median, zip(*runs[1:], strict=True))


def require_agreement(model: Regression, fit: sf.Fit, slopes: np.ndarray) -> None:
    """The peer's means of the coefficients lie within 5 Monte Carlo errors of ours."""
    ess, slopes = least_ess(slopes), slopes.reshape(-1, slopes.shape[-1])
    summary = fit.summary()
    own = pd.concat(
        summary[summary.index.str.partition("[").get_level_values(0) == term]
        for term in model.terms
    )
    gaps = np.abs(slopes.mean(axis=0) - own["mean"]) / own["sd"]
    assert gaps.max() < 5 * np.sqrt(1 / ess + 1 / own["ess_bulk"].min()), gaps


def stan_data(model: Regression, cells: pd.DataFrame) -> dict[str, Any]:
    def design(columns: list[str]) -> np.ndarray:
        parts = [pd.get_dummies(cells[[c]], drop_first=True).to_numpy(float) for c in columns]
        matrix = np.hstack([np.empty((len(cells), 0)), *parts])
        return matrix - cells.n.to_numpy() @ matrix / cells.n.sum()

    x, z = design(model.columns), design([model.sigma] if model.sigma else [])
    codes = [pd.factorize(cells[group])[0] for group in model.groups]
    sizes = [code.max() + 1 for code in codes]
    family = {"bernoulli": 1, "poisson": 2, "gamma": 4}.get(model.family, 3)
    return {
        "family": family,
        "N": len(cells),
        "K": x.shape[1],
        "S": z.shape[1],
        "X": x,
        "Z": z,
        "G": len(sizes),
        "L": sum(sizes),
        "owner": np.repeat(1 + np.arange(len(sizes)), sizes),
        "level": [1 + sum(sizes[:k]) + code for k, code in enumerate(codes)],
        "n": cells.n,
        "events": cells.y.astype(int),
        "log_exposure": np.log(cells.exposure),
        "average": cells.y / cells.n,
        "spread": cells.spread,
    }


def stan_gradients(fit: Any) -> float:
    return float(fit.draws(inc_warmup=True)[:, :, fit.column_names.index("n_leapfrog__")].sum())


def in_stan(model: Regression, fit: sf.Fit, cells: pd.DataFrame, few: pd.DataFrame) -> Rates:
    """With a diagonal metric, and with a dense one."""
    rates = Rates([], [])
    if few is not cells:
        steps = {"iter_warmup": 0, "iter_sampling": 3_000_000 // len(cells), "max_treedepth": 4}
        _, short = cmdstan.sample(
            "cells",
            stan_data(model, cells),
            chains=CORES,
            inits=0,
            adapt_engaged=False,
            step_size=1e-12,
            **steps,
        )
        pace = CORES * stan_gradients(short) / cmdstan.sampling_seconds(short)
    for metric in "diag_e", "dense_e":
        data = stan_data(model, few)
        seconds, peer = cmdstan.sample(
            "cells", data, chains=4, seed=1, inits=0.1, metric=metric, save_warmup=True
        )
        if few is cells:
            require_agreement(model, fit, peer.stan_variable("b").reshape(4, 1000, -1))
        else:
            seconds = stan_gradients(peer) / pace
        ess = least_ess(peer.draws()[:, :, 7:].swapaxes(0, 1))
        rates.a_second.append(ess / seconds)
        rates.a_gradient.append(ess / stan_gradients(peer))
    return rates


def in_bambi(model: Regression, fit: sf.Fit, rows: pd.DataFrame, cells: pd.DataFrame) -> Rates:
    """By each adaptation: on the cells if it can take them, and otherwise on a sample of rows."""
    whole = model.family in pymc_peer.ON_CELLS and len(cells) <= MOST_CELLS
    program, rates = pymc_peer.compiled(model, cells if whole else sample_of(rows)), Rates([], [])
    for adaptation in "diag", "low_rank":
        seconds, trace = pymc_peer.sample(program, adaptation)
        draws = {name: x.to_numpy().reshape(4, 1000, -1) for name, x in trace.posterior.items()}
        ess = least_ess(np.dstack(list(draws.values())))
        rates.a_gradient.append(ess / pymc_peer.gradients(trace))
        if whole:
            require_agreement(model, fit, np.dstack([draws[name] for name in model.columns]))
            rates.a_second.append(ess / seconds)
    return rates


def sample_of(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(SAMPLE, random_state=0)


def glmer(rows: pd.DataFrame) -> float:
    return in_r(rows, "glmer(y ~ origin + (1 | carrier) + (1 | dest), d, family = binomial)")[0]


def measure(model: Regression, folder: Path) -> Result:
    fit, seconds, own = ours(model, folder)
    cells = model.cells(rows := model.rows(folder))
    few = cells if len(cells) <= MOST_CELLS else model.cells(sample_of(rows))
    bambi, stan = in_bambi(model, fit, rows, cells), in_stan(model, fit, cells, few)
    # Bambi's pace on all the rows, at the best yield that any of the four runs had.
    pace = pymc_peer.gradients_a_second(pymc_peer.compiled(model, rows))
    on_rows = pace * max(*bambi.a_gradient, *stan.a_gradient)
    result = Result(
        model,
        len(rows),
        len(fit.cells),
        seconds,
        own,
        on_rows,
        bambi.a_second,
        stan.a_second,
        few is not cells,
    )
    print(result, file=sys.stderr, flush=True)
    return result


def report(results: list[Result], folder: Path) -> None:
    def pair(rates: list[float]) -> str:
        return " / ".join(map(figure, rates)) or "–"

    def means(title: str, chosen: list[Result]) -> list[str]:
        gains = zip(*(r.gains for r in chosen), strict=True)
        return [title, *[""] * 7, *(f"**{figure(geometric_mean(own))}×**" for own in gains)]

    lines = [
        [
            *(r.model.name, f"{r.rows:,}", f"{r.cells:,}", figure(r.seconds), figure(r.own)),
            *(f"{figure(r.on_rows)} †", pair(r.bambi), pair(r.stan) + " †" * r.scaled),
            *(f"{figure(gain)}×" for gain in r.gains),
        ]
        for r in results
    ]
    lines += [
        means("Geometric mean", results),
        means("Where cells by hand are few", [r for r in results if not r.scaled]),
    ]
    header = (
        "Model",
        "Rows",
        "Cells",
        "Seconds",
        "suffice",
        "Bambi, rows",
        "Bambi, cells",
        "Stan, cells",
    )
    publish("real-tables", table([*header, "Gain on rows", "On cells"], lines))
    series = {
        "Bambi with nutpie, on the rows": [r.on_rows for r in results],
        "Best of Stan and Bambi, on cells made by hand": [r.on_cells for r in results],
        "suffice, from the file": [r.own for r in results],
    }
    chart.draw([r.model.name for r in results], series)
    (crossed,) = (r for r in results if r.model.groups and r.model.family == "bernoulli")
    own, peer = crossed.seconds, glmer(crossed.model.rows(folder))
    line = [
        crossed.model.name,
        f"{figure(own)} s",
        f"{figure(peer)} s",
        f"{figure(peer / own)}×",
    ]
    publish(
        "glmer", table(["Model", "suffice, posterior", "glmer, point estimate", "Gain"], [line])
    )


if __name__ == "__main__":
    folder, words = Path(sys.argv[1]), sys.argv[2:]
    results = [measure(m, folder) for m in REGRESSIONS if all(word in m.name for word in words)]
    if not words:
        report(results, folder)
