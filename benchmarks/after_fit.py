"""The questions that follow a fit, each beside the least that it could cost.

contrast, loo and check are on a fit of 1e8 rows, beside one scan. validate and total are on 1e7
new rows that are all distinct, beside predict.

Run: python benchmarks/after_fit.py [ROWS]. Given rows, it leaves the page alone.
"""

import statistics
import sys

import duckdb
import events
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from page import WORK, publish, table
from timing import afresh, peak_megabytes, timed

import suffice as sf

REPEATS = 3
# The table also varies by channel and among the other devices. These terms make 1,000 cells.
FORMULA = 'y ~ plan + I(device == "phone") + (1 | store)'
SCAN = "SELECT plan, device = 'phone', store, y, count(*) FROM read_parquet({}) GROUP BY ALL"
QUESTIONS = {
    '`contrast("plan")`': lambda fit: fit.contrast("plan"),
    '`contrast("plan", by="channel")`': lambda fit: fit.contrast("plan", by="channel"),
    "`loo()`": lambda fit: fit.loo(),
    "`check()`": lambda fit: fit.check(),
}
TARIFF = "claims ~ ns(age, df = 5) + log(power) + density + region + fuel + offset(log(years))"
FITTED, NEW, PART = 200_000, 10**7, 10**6
ON_NEW_ROWS = {
    "`predict_batches(new)`": lambda fit, new: sum(map(len, fit.predict_batches(new))),
    "`validate(new)`": lambda fit, new: fit.validate(new),
    '`total(new, by="region")`': lambda fit, new: fit.total(new, "region"),
    '`total(new, kind="predictive")`': lambda fit, new: fit.total(new, kind="predictive"),
}


def scan(paths: list[str]) -> float:
    """DuckDB's own count of the distinct rows."""
    connection = duckdb.connect(config={"enable_external_file_cache": False})
    connection.execute("SET enable_progress_bar = false")
    return timed(lambda: connection.sql(SCAN.format(paths)).to_arrow_table())[0]


def ask(paths: list[str], question: str) -> tuple[float, float]:
    """The seconds include the imports that a first call makes, and the memory includes the fit."""
    fit = sf.fit(FORMULA, paths, family="poisson", seed=1, progress=False)
    assert len(fit.cells) == 1_000
    return timed(QUESTIONS[question], fit)[0], peak_megabytes()


def measure(paths: list[str], question: str) -> list[str]:
    runs = [(afresh(scan, paths), *afresh(ask, paths, question)) for _ in range(REPEATS)]
    scans, seconds, memory = zip(*runs, strict=True)
    bare, own = statistics.median(scans), statistics.median(seconds)
    return [
        question,
        f"{own:.2f} s",
        f"{bare:.2f} s",
        f"{own - bare:+.2f} s" if own > bare / 2 else "It makes none",
        f"{max(memory):.0f} MB",
    ]


def policies(seed: int, rows: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    age, region, fuel = rng.integers(18, 90, rows), rng.integers(20, size=rows), rng.random(rows)
    power, density, years = rng.gamma(9, 9, rows), rng.normal(size=rows), rng.uniform(0.1, 1, rows)
    eta = -2.5 + np.exp((18 - age) / 8) + np.sin(power / 60) / 2 + density / 10 + np.cos(region) / 5
    numbers = {"age": age, "power": power, "density": density, "years": years}
    levels = {
        "region": np.char.add("R", region.astype(str)),
        "fuel": np.where(fuel < 0.5, "a", "b"),
    }
    return pa.table(numbers | levels | {"claims": rng.poisson(years * np.exp(eta))})


def prepare(rows: int) -> tuple[str, str]:
    """A saved fit, and a file of other rows."""
    WORK.mkdir(exist_ok=True)
    saved, new, fitted = WORK / "tariff.nc", WORK / "policies.parquet", policies(0, FITTED)
    sf.fit(TARIFF, fitted, family="poisson", seed=1, progress=False).save(saved)
    with pq.ParquetWriter(new, fitted.schema) as writer:
        for start in range(0, rows, PART):
            writer.write_table(policies(1 + start, min(PART, rows - start)))
    return str(saved), str(new)


def score(saved: str, new: str, question: str) -> tuple[float, float]:
    return timed(ON_NEW_ROWS[question], sf.Fit.load(saved), new)[0], peak_megabytes()


def on_new_rows(rows: int) -> str:
    paths = afresh(prepare, rows)
    rounds = [[afresh(score, *paths, question) for question in ON_NEW_ROWS] for _ in range(REPEATS)]
    seconds, memory = np.median(rounds, axis=0)[:, 0], np.max(rounds, axis=0)[:, 1]
    lines = [
        [question, f"{own:.1f} s", f"{own / seconds[0]:.2f}", f"{most:.0f} MB"]
        for question, own, most in zip(ON_NEW_ROWS, seconds, memory, strict=True)
    ]
    return table(("Question", "Time", "Over `predict`", "Peak memory"), lines)


def on_own_rows(rows: int) -> str:
    paths = afresh(events.files, rows)
    header = "Question", "Time", "One bare scan", "Beyond the scan", "Peak memory"
    return table(header, [measure(paths, question) for question in QUESTIONS])


if __name__ == "__main__":
    if sys.argv[1:]:
        print(on_own_rows(rows := int(float(sys.argv[1]))), on_new_rows(rows), sep="\n\n")
    else:
        publish("after", on_own_rows(10**8))
        publish("new rows", on_new_rows(NEW))
