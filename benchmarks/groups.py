"""Large groupings: the whole posterior, beside the point estimates of GPBoost and lmer."""

import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from page import figure, publish, table
from r_peer import in_r
from scipy.special import expit
from timing import afresh, peak_megabytes, timed

import suffice as sf

COLUMNS = ["arm", "age", "evening"]


def sessions(users: int) -> pd.DataFrame:
    """Ten rows a user on average, with a long tail."""
    rng = np.random.default_rng(1)
    user = np.repeat(np.arange(users), rng.negative_binomial(0.8, 0.8 / 9.8, users) + 1)
    rows = pd.DataFrame({"user": user, "arm": user % 2, "age": rng.integers(4, size=users)[user]})
    rows = rows.assign(evening=rng.integers(2, size=len(user)), x=rng.normal(size=len(user)))
    eta = rows[[*COLUMNS, "x"]] @ [0.1, -0.15, 0.25, 0.2] + rng.normal(-1.5, 1.1, users)[user]
    return rows.assign(y=rng.binomial(1, expit(eta)))


def visits(users: int) -> pd.DataFrame:
    """Sessions that also have a page, of which some are rare, and a user's country."""
    rows, rng = sessions(users), np.random.default_rng(4)
    page = (60 * rng.random(len(rows)) ** 3).astype(int)
    country = rng.integers(20, size=users)[rows["user"]]
    return rows.assign(page=pd.Categorical(page), country=pd.Categorical(country))


def reviews(users: int, items: int, size: int) -> pd.DataFrame:
    rng = np.random.default_rng(2)
    user, item = ((count * rng.random(size) ** 2).astype(int) for count in (users, items))
    eta = (
        0.4 * (x := rng.normal(size=size))
        + rng.normal(0, 0.8, users)[user]
        + rng.normal(0, 0.6, items)[item]
    )
    return pd.DataFrame(
        {
            "user": user,
            "item": item,
            "x": x,
            "y": rng.binomial(1, expit(eta)),
            "score": rng.normal(eta),
        }
    )


def pupils(classes: int) -> pd.DataFrame:
    rng = np.random.default_rng(3)
    room, x = rng.integers(classes, size=5 * classes), rng.normal(size=5 * classes)
    effects = sum(
        rng.multivariate_normal([0, 0], [[0.6, 0.1], [0.1, 0.2]], classes)[level]
        for level in (room, room // 10)
    )
    return pd.DataFrame(
        {
            "school": room // 10,
            "room": room,
            "x": x,
            "score": rng.normal(effects[:, 0] + (0.5 + effects[:, 1]) * x),
        }
    )


def in_gpboost(columns: list[str], groups: list[str], rows: pd.DataFrame, _: str) -> float:
    import gpboost

    model = gpboost.GPModel(group_data=rows[groups].to_numpy(), likelihood="bernoulli_logit")
    design = np.c_[np.ones(len(rows)), pd.get_dummies(rows[columns], drop_first=True, dtype=float)]
    return timed(model.fit, y=rows["y"].to_numpy(float), X=design)[0]


def in_lmer(rows: pd.DataFrame, formula: str) -> float:
    return in_r(rows, f"lmer({formula}, d)")[0]


BY_USER, CROSSED = f"y ~ {' + '.join(COLUMNS)} + (1 | user)", "~ x + (1 | user) + (1 | item)"
USERS, BOTH = partial(in_gpboost, COLUMNS, ["user"]), partial(in_gpboost, ["x"], ["user", "item"])
CASES: dict[str, tuple[Callable[[], pd.DataFrame], str, Callable[..., float]]] = {
    "Logit, 1e4 users": (partial(sessions, 10**4), BY_USER, USERS),
    "Logit, 1e5 users": (partial(sessions, 10**5), BY_USER, USERS),
    "Logit, 1e6 users": (partial(sessions, 10**6), BY_USER, USERS),
    "Logit, 1e6 users and a number": (
        partial(sessions, 10**6),
        f"{BY_USER} + x",
        partial(in_gpboost, [*COLUMNS, "x"], ["user"]),
    ),
    "Logit, 1e5 users and 83 coefficients": (
        partial(visits, 10**5),
        f"{BY_USER} + x + page + country",
        partial(in_gpboost, [*COLUMNS, "x", "page", "country"], ["user"]),
    ),
    "Logit, 5,000 × 500 levels": (partial(reviews, 5000, 500, 10**5), f"y {CROSSED}", BOTH),
    "Logit, 50,000 × 5,000 levels": (partial(reviews, 50_000, 5000, 10**6), f"y {CROSSED}", BOTH),
    "Gaussian, 5,000 × 1,500 levels": (
        partial(reviews, 5000, 1500, 10**5),
        f"score {CROSSED}",
        in_lmer,
    ),
    "Gaussian, slopes, 200,000 levels in 20,000": (
        partial(pupils, 200_000),
        "score ~ x + (x | school) + (x | room)",
        in_lmer,
    ),
}


def ours(name: str) -> tuple[float, float, int, str]:
    warnings.simplefilter("ignore")
    make, formula, peer = CASES[name]
    sf.fit("y ~ x + (1 | item)", reviews(9, 9, 99), family="bernoulli")
    rows, family = make(), "gaussian" if peer is in_lmer else "bernoulli"
    seconds, fit = timed(sf.fit, formula, rows, family=family, seed=1)
    return seconds, peak_megabytes(), len(rows), fit.run.settings.method


def theirs(name: str) -> float:
    make, formula, peer = CASES[name]
    return peer(make(), formula)


if __name__ == "__main__":
    lines = []
    for name, (*_, peer) in CASES.items():
        (seconds, megabytes, rows, method), other = afresh(ours, name), afresh(theirs, name)
        named = f"{'`lmer`' if peer is in_lmer else 'GPBoost'} {figure(other)} s"
        own = f"{figure(seconds)} s", f"{figure(megabytes / 1000)} GB"
        lines.append([name, figure(rows), method, *own, named, f"{figure(seconds / other)}×"])
        print(*lines[-1], sep=" | ", file=sys.stderr)
    publish(
        "groups",
        table(["Model", "Rows", "Method", "`sf.fit`", "Peak memory", "Peer", "Ratio"], lines),
    )
