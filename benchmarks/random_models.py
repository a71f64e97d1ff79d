"""Random models, to find the shapes on which a fit or an analysis is slow, beside glum.

Run: python benchmarks/random_models.py [SEED [COUNT]]. Given a seed, it leaves the page alone.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

import numpy as np
import pandas as pd
from page import figure, publish, table
from random_tables import TERMS, Case, draw, rows_of
from timing import timed

import suffice as sf

PATIENCE = 60  # Seconds, for each step.
NEW_ROWS = 100_000
FIT, COMMAND, PEER = "fit", "command", "glum"


def in_glum(case: Case, rows: pd.DataFrame, path: Path) -> None:
    """A family that it lacks is fitted as a gaussian, which gives a yardstick for the design."""
    from glum import GeneralizedLinearRegressor

    if case.source == "csv":
        rows = pd.read_csv(path, dtype={f"g{k}": "category" for k in range(len(case.factors))})
    elif case.source == "parquet":
        rows = pd.read_parquet(path)
    given = {"sample_weight": rows["w"]} if "weights" in case.extras else {}
    given |= {"offset": np.log(rows["e"])} if "offset" in case.extras else {}
    family, formula = case.kind.in_glum or "normal", f"y ~ {case.terms(in_glum=True)}"
    GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True, formula=formula).fit(
        rows, **given
    )


def by_command(case: Case, path: Path) -> None:
    options = case.options
    flags = [f"--prior={key}={prior}" for key, prior in options.pop("priors", {}).items()]
    flags += [f"--{name}={value}" for name, value in options.items()]
    words = [sys.executable, "-m", "suffice", "fit", case.formula, str(path), "--seed=1", *flags]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False)
    if done.returncode and not done.stdout:  # A fit that fails a diagnostic is still printed.
        raise RuntimeError(done.stderr)


def analyses(case: Case, fit: sf.Fit, new: pd.DataFrame, folder: Path) -> dict[str, Callable]:
    by = f"g{int(np.argmin(case.factors))}" if case.factors else None
    return {
        "predict": lambda: fit.predict(new),
        "save": lambda: fit.save(folder / "fit.nc"),
        "effects": fit.effects,
        "average": lambda: fit.average(by),
        **({"contrast": lambda: fit.contrast(by)} if by else {}),
        "slopes": lambda: fit.slopes("x0"),
        "total": lambda: fit.total(new, kind="predictive"),
        "check": fit.check,
        "loo": fit.loo,
        "validate": lambda: fit.validate(new),
        "report": lambda: fit.report(folder / "fit.html"),
    }


def measure(case: Case, folder: Path, results: "multiprocessing.Queue[object]") -> None:
    """It sends each step's name as that starts, and then its seconds."""
    warnings.simplefilter("ignore")
    rows, warm = rows_of(case), Case(0, "poisson", 500, 1, (2,), 1, (), "pandas")
    sf.fit(warm.formula, rows_of(warm), seed=1, **warm.options)
    in_glum(warm, rows_of(warm), Path())
    path = folder / ("rows.csv" if case.source == "csv" else "rows.parquet")
    getattr(rows, f"to_{path.suffix[1:]}")(path, index=False)

    def step[T](name: str, work: Callable[[], T], *refusals: type[Exception]) -> T | None:
        results.put(name)
        try:
            seconds, result = timed(work)
        except refusals as error:
            print(f"  {name}: {error}"[:300], flush=True)
            seconds, result = np.nan, None
        results.put(seconds)
        return result

    step(PEER, lambda: in_glum(case, rows, path), np.linalg.LinAlgError, ValueError)
    data, refusals = rows if case.source == "pandas" else path, (sf.ModelError, sf.DataError)
    if fit := step(FIT, lambda: sf.fit(case.formula, data, seed=1, **case.options), *refusals):
        if "data2" not in case.options:  # The command takes no matrix.
            step(COMMAND, lambda: by_command(case, path), subprocess.TimeoutExpired)
        for name, work in analyses(case, fit, rows[:NEW_ROWS], folder).items():
            step(name, work, *refusals)
    results.put(None)


def timings(case: Case) -> Iterator[tuple[str, float]]:
    """A step that runs out of time takes for ever, and is the last."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        results = context.Queue()
        child = context.Process(target=measure, args=(case, Path(folder), results))
        child.start()
        name = "making the table"

        def received(seconds: float) -> Any:
            """It raises Empty once they have passed, or the child has died."""
            for _ in range(round(seconds)):
                with suppress(Empty):
                    return results.get(timeout=1)
                if child.exitcode:
                    break
            raise Empty

        try:
            while name := received(5 * PATIENCE):
                yield name, received(PATIENCE + 2)
        except Empty:
            if child.exitcode:
                raise SystemExit(f"{case.seed} failed in {name}: {case}") from None
            yield name, np.inf
        finally:
            child.kill()
            child.join()


def shown(seconds: float | None) -> str:
    if seconds is None or np.isnan(seconds):
        return "" if seconds is None else "fails"
    return f"over {PATIENCE} s" if np.isinf(seconds) else f"{figure(seconds)} s"


def run(case: Case) -> tuple[float, list[str]]:
    times = dict(timings(case))
    print(case.seed, case, *(f"{k} {shown(x)}" for k, x in times.items()), sep=" | ", flush=True)
    peer, own, command = (times.pop(name, None) for name in (PEER, FIT, COMMAND))
    worst = max(times, key=lambda name: np.nan_to_num(times[name]), default=None)
    unlike = any(x in (*TERMS, "horseshoe") or x.endswith(" formula") for x in case.extras)
    nearest = " (nearest)" if unlike or not case.kind.in_glum else ""
    line = [str(case), shown(peer) + nearest, shown(own), shown(command)]
    seconds = PATIENCE if own is None or not np.isfinite(own) else own
    ratio = seconds / (5 * np.nan_to_num(peer or 0, posinf=PATIENCE) + 1)
    return ratio, [*line, f"{worst}, {shown(times[worst])}" if worst else ""]


def verdict(found: list[tuple[float, list[str]]]) -> str:
    within = sum(ratio <= 1 for ratio, _ in found)
    header = "Model", "glum", "`sf.fit`", "`suffice fit`", "Slowest analysis"
    worst = [line for _, line in sorted(found, reverse=True)[:5]]
    text = f"{within} of {len(found)} take at most 5 times glum plus 1 s."
    return f"{text} The worst by that measure:\n\n{table(header, worst)}"


if __name__ == "__main__":
    first, count = map(int, [*sys.argv[1:], *["9100", "8"][len(sys.argv) - 1 :]])
    found = []
    for seed in range(first, first + count):
        found.append(run(draw(seed)))
        if not sys.argv[1:]:  # So that a run that is cut short leaves what it found.
            publish("random-models", verdict(found))
    print(verdict(found))
