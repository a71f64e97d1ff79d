"""The models and rows of the saved files in this folder.

To write the files, run this with release 0.1.0 (commit e6b6a88) installed.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

import suffice as sf

HERE = Path(__file__).parent
PROGRAM = """object Row : FinSet 9
object G : FinSet 4
program p : Row -> Real 1
    sample tau <- HalfNormal(scale=1.0)
    sample u : G <- Normal(loc=0.0, scale=tau)
    sample a <- Normal(loc=0.0, scale=1.0)
    observe count : Row <- Poisson(rate=exp(a + u[h]) * e)
    return a
"""
MODELS = {
    "slopes": sf.formula("real ~ g * x + flag + (1 + x | h) + (1 | g:h)", sigma="~ g"),
    "splines": sf.formula("count ~ ns(k, df = 3) + scale(h) + offset(log(e))", "poisson"),
    "zoned": sf.formula("flag ~ factor(weekday(t)) + I(hour(t) > 11)", "bernoulli"),
    "trials": sf.formula("cbind(h, 5 - h) ~ cut(x, c(-Inf, 0, Inf)) + (0 + g || h2)", "binomial"),
    "ordinal": sf.formula("h | weights(k) ~ g", "cumulative"),
    "categories": sf.formula("g ~ flag + (1 | h)", "categorical"),
    "censored": sf.formula('e | cens(flag) ~ relevel(g, ref = "b")', "weibull"),
    "amounts": sf.formula("e ~ g + factor(h)", "gamma"),
    "truths": sf.formula("real ~ x:as.numeric(flag)"),
    "names": sf.formula("real ~ summary + x"),
    "program": sf.program(PROGRAM),
}
FILTER = 'k <= 5 & g %in% c("a", "b", "c")'


def rows(seed, count=240):
    """The same on every version of NumPy."""
    u = (np.arange(1, count + 1)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13, 17]) + seed / 7) % 1
    h = (4 * u[:, 0]).astype(int)
    return pd.DataFrame(
        {
            "g": np.array(["a", "b", "c"])[(3 * u[:, 1]).astype(int)],
            "h": h,
            "summary": h / 2,  # ArviZ has a dimension of this name.
            "h2": np.arange(count) % 5,
            "k": (9 * u[:, 2]).astype(int) + 1,
            "x": (4 * u[:, 3] - 2).round(3),
            "e": (0.5 + u[:, 4]).round(2),
            "flag": u[:, 5] < 0.4,
            "real": (h * u[:, 3] + u[:, 6]).round(4),
            "count": (u[:, 6] * (3 + h)).astype(int),
            "t": pd.date_range("2024-01-01", periods=count, freq="5h", tz="Asia/Tokyo"),
        }
    )


def new_rows():
    return rows(1)[:6].assign(h2=[0, 1, 2, 3, 4, 9])


if __name__ == "__main__":
    os.chdir(HERE)
    answers = {}
    for name, model in MODELS.items():
        cells = sf.collapse(model, rows(0), FILTER)
        cells.save(f"{name}.parquet")
        fit = sf.fit(model, rows(0), where=FILTER, chains=2, draws=50, seed=1)
        fit.save(f"{name}.nc")
        means = fit.summary()["mean"]
        answers[name] = {
            "means": means.to_dict(),
            "log_likelihood": sf.log_likelihood(model, cells, means),
            "predicted": fit.predict(new_rows(), new_levels=True).to_numpy().tolist(),
        }
    Path("answers.json").write_text(json.dumps(answers) + "\n")
