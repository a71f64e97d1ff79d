"""Cox beside survival::coxph, and five gaussian responses beside one."""

import warnings

import numpy as np
import pandas as pd
from page import beside, figure, publish, table
from r_peer import in_r
from timing import medians, timed

import suffice as sf

ROWS, LEVELS = 10**7, {"a": 5, "b": 4, "c": 3, "d": 6, "e": 10}


def cox(rng: np.random.Generator) -> list[str]:
    codes = {name: rng.integers(size, size=ROWS) for name, size in LEVELS.items()}
    eta = sum(rng.normal(0, 0.3, size)[codes[name]] for name, size in LEVELS.items())
    life, end = 10 * (rng.exponential(size=ROWS) / np.exp(eta)) ** 0.6, rng.uniform(1, 30, ROWS)
    rows = pd.DataFrame(codes | {"t": np.minimum(life, end), "open": 1 * (life > end)})
    terms = " + ".join(f"factor({name})" for name in LEVELS)
    call = f"coxph(Surv(t, 1 - open) ~ {terms}, d)"
    theirs, *coefficients = in_r(rows, call, answer="coef(m)")
    seconds, fit = timed(sf.fit, f"t | cens(open) ~ {terms}", rows, family="cox", seed=1)
    own = fit.summary().filter(like="factor", axis=0)
    apart = (np.abs(own["mean"] - coefficients) / own["sd"]).max()
    peer = f"`coxph` {figure(theirs)} s, at most {apart:.2f} sd away"
    return ["Cox, five factors", f"{figure(seconds)} s", peer, f"{figure(seconds / theirs)}×"]


def gaussians(rng: np.random.Generator) -> list[str]:
    rows = pd.DataFrame(rng.normal(size=(ROWS, 10))).add_prefix("x")
    rows["g"] = rng.integers(8, size=ROWS)
    for k in range(5):
        rows[f"x{k}"] += rows[f"x{k + 1}"] + 0.5 * rows["x9"]
    terms = "factor(g) + x5 + x6 + x7 + x8 + x9"
    texts = f"mvbind(x0, x1, x2, x3, x4) ~ {terms}", f"x0 ~ {terms}"
    five, one = medians([lambda text=text: sf.fit(text, rows, seed=1) for text in texts], 3)
    return beside("Five correlated gaussians", five, "Our fit of one,", one)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = [case(np.random.default_rng(1)) for case in (gaussians, cox)]
    publish("responses", table(["Model", "`sf.fit`", "Peer", "Ratio"], lines))
